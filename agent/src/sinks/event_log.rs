//! Writes health events, and sources that fail, to the agent's log.

use std::time::{Duration, Instant};

use log::{info, warn};

use super::{Context, Opened, Sink, SinkConfig};
use crate::model::snapshot::{Detail, Snapshot, SourceStatus, Text};

/// A failure is logged again only after this long without one, so that a source which flaps gives one line.
const QUIET_PERIOD: Duration = Duration::from_secs(600);

pub(super) fn open(config: &mut SinkConfig) -> Opened {
    let failures = if config.log_source_failures { Some(Failures::default()) } else { None };
    Ok(Some(Box::new(EventLog { last_event: 0, failures })))
}

#[derive(Debug)]
struct EventLog {
    /// The time of the last event that was logged.
    last_event: u64,
    failures: Option<Failures>,
}

impl Sink for EventLog {
    fn step(&mut self, context: &mut Context<'_>) {
        let Snapshot { events, sources, .. } = context.snapshots.read(Detail::Host);
        for event in &events[events.partition_point(|event| event.unix_nanos <= self.last_event)..] {
            if event.cleared {
                info!("{} cleared: {}", event.alarm, event.message);
            } else {
                warn!("{}: {}", event.alarm, event.message);
            }
            self.last_event = event.unix_nanos;
        }
        if let Some(failures) = &mut self.failures {
            failures.watch(sources, Instant::now(), |name, error| warn!("the source {name} fails: {error}"));
        }
    }
}

/// When each source was last seen to be down.
#[derive(Debug, Default)]
struct Failures(Vec<(Text, Instant)>);

impl Failures {
    /// Gives `on_failure` the name and the error of each source that has begun to fail.
    fn watch(&mut self, sources: &[SourceStatus], now: Instant, mut on_failure: impl FnMut(&str, &str)) {
        self.0.retain(|(_, seen)| now.duration_since(*seen) < QUIET_PERIOD);
        for source in sources.iter().filter(|source| !source.up) {
            let Some(error) = &source.last_error else { continue };
            if let Some((_, seen)) = self.0.iter_mut().find(|(name, _)| *name == source.name) {
                *seen = now;
            } else {
                on_failure(&source.name, error);
                self.0.push((source.name.clone(), now));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_flaps_is_logged_again_only_after_a_quiet_period() {
        let (mut failures, start, mut told) = (Failures::default(), Instant::now(), Vec::new());
        for (minute, up) in [(0, true), (1, false), (2, true), (9, false), (18, false), (19, true), (29, false)] {
            let source =
                SourceStatus { name: "nvml".into(), up, last_error: Some("no".into()), ..SourceStatus::default() };
            failures.watch(&[source], start + Duration::from_secs(60 * minute), |_, _| told.push(minute));
        }
        assert_eq!(told, [1, 29]);
    }
}
