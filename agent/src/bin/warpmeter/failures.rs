//! Tells an agent's log of each source that fails, once for each spell.

use std::time::{Duration, Instant};

use warpmeter::model::snapshot::{Source, Text};

/// A spell ends after this long without a failure, so that a source which flickers gives one line.
const CALM: Duration = Duration::from_secs(600);

/// When each source was last seen to be down.
#[derive(Debug, Default)]
pub struct Failures(Vec<(Text, Instant)>);

impl Failures {
    pub fn watch(&mut self, sources: &[Source], now: Instant, say: &mut dyn FnMut(&str)) {
        self.0.retain(|(_, seen)| now.duration_since(*seen) < CALM);
        for source in sources.iter().filter(|source| !source.up) {
            let Some(error) = &source.last_error else { continue };
            if let Some((_, seen)) = self.0.iter_mut().find(|(name, _)| *name == source.name) {
                *seen = now;
            } else {
                say(&format!("the source {} fails: {error}", source.name));
                self.0.push((source.name.clone(), now));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_flickers_is_told_of_again_only_after_a_calm() {
        let (mut failures, start, mut told) = (Failures::default(), Instant::now(), Vec::new());
        for (minute, up) in [(0, true), (1, false), (2, true), (9, false), (18, false), (19, true), (29, false)] {
            let source = Source { name: "nvml".into(), up, last_error: Some("no".into()), ..Source::default() };
            failures.watch(&[source], start + Duration::from_secs(60 * minute), &mut |_| told.push(minute));
        }
        assert_eq!(told, [1, 29]);
    }
}
