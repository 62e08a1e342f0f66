//! How long the load lasts.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use warpmeter::format::units;
use warpmeter::model::snapshot::unix_nanos;
use warpmeter::os::local_time::LocalTime;

/// A load that was forgotten must not heat a machine all night.
const MAX_UNFORCED_DURATION: Duration = Duration::from_secs(300);
const SECOND: u64 = 1_000_000_000;

/// They are read here and not by clap, because demo-load ends with status 1 for a bad time.
#[derive(Debug, Args)]
#[group(id = "limit")]
pub struct Options {
    /// How long to run, such as 90, 90s, 5m or 2h [default: 5m]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    duration: Option<String>,
    /// Run until this local time, tomorrow if it is past. It wins over --duration
    #[arg(long, value_name = "HH:MM[:SS]")]
    until: Option<String>,
    /// Allow more than five minutes. By itself, it runs until stopped
    #[arg(long)]
    allow_long_run: bool,
}

impl Options {
    /// `None` for no end.
    pub fn time(&self) -> Result<Option<Duration>> {
        let duration =
            self.duration.as_deref().map(|it| units::parse_time(it).with_context(|| format!("--duration {it}")));
        let until = self.until.as_deref().map(|it| {
            let time =
                parse_clock(it).with_context(|| format!("--until {it}: it is not a time of day, such as 17:30"))?;
            until(time, unix_nanos()).with_context(|| format!("--until {it}: the clocks skip that time"))
        });
        let asked = until.transpose()?.or(duration.transpose()?);
        ensure!(
            self.allow_long_run || asked <= Some(MAX_UNFORCED_DURATION),
            "more than five minutes needs --allow-long-run"
        );
        Ok(asked.or((!self.allow_long_run).then_some(MAX_UNFORCED_DURATION)))
    }
}

/// Hour, minute and second.
fn parse_clock(text: &str) -> Option<[i32; 3]> {
    let number = |part: &str| if part.bytes().all(|byte| byte.is_ascii_digit()) { part.parse().ok() } else { None };
    let time = match text.trim().split(':').map(number).collect::<Option<Vec<_>>>()?[..] {
        [hour, minute] => [hour, minute, 0],
        [hour, minute, second] => [hour, minute, second],
        _ => return None,
    };
    (time[0] < 24 && time[1] < 60 && time[2] < 60).then_some(time)
}

/// Asking for each minute's time, and not adding hours, stays right when summer time starts or ends.
fn until(time: [i32; 3], now: u64) -> Option<Duration> {
    let first = now - now % (60 * SECOND) + time[2] as u64 * SECOND;
    let mut moments = (0..2 * 24 * 60).map(|minutes| first + minutes * 60 * SECOND);
    moments.find(|at| *at > now && LocalTime::of(*at).time == time).map(|at| Duration::from_nanos(at - now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_read_and_comes_within_a_day() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (now, wait) = (random.u64(1_700_000_000..1_900_000_000), random.u64(1..80_000));
            let time @ [hour, minute, second] = LocalTime::of((now + wait) * SECOND).time;
            assert_eq!(parse_clock(&format!("{hour}:{minute:02}:{second:02}")), Some(time));
            // An hour comes twice when summer time ends.
            assert!([wait, wait.wrapping_sub(3600)].contains(&until(time, now * SECOND).unwrap().as_secs()));

            let noise =
                String::from_iter((0..random.usize(..9)).filter_map(|_| random.choice(['0', '2', '9', ':', '-'])));
            assert!(parse_clock(&noise).is_none_or(|[hour, minute, _]| hour < 24 && (0..60).contains(&minute)));
        }
        for bad in ["", "17", "24:00", "12:60", "12:00:60", "-1:00", "+1:00", "1:2:3:4", "5pm", "12:"] {
            assert_eq!(parse_clock(bad), None, "{bad}");
        }
    }
}
