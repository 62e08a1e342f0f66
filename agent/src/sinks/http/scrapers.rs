//! When each scraper last took the metrics, so that each gets an ended process's last counts once.

use std::net::IpAddr;
use std::time::Duration;

/// How long an ended process waits for a scraper. Prometheus takes a target that is this late for gone.
const SCRAPER_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_SCRAPERS: usize = 32;

/// An address and a hash of `User-Agent`, so that a look with curl takes nothing from Prometheus.
pub type Scraper = (IpAddr, u64);

/// Times are in nanoseconds since 1970.
#[derive(Debug)]
pub struct Scrapers(Vec<(Scraper, u64)>);

impl Scrapers {
    pub fn new() -> Self {
        Self(Vec::with_capacity(MAX_SCRAPERS))
    }

    /// Notes that one has taken all of a snapshot of that time.
    pub fn served(&mut self, scraper: Scraper, unix_nanos: u64) {
        self.0.retain(|(other, _)| *other != scraper);
        if self.0.len() == MAX_SCRAPERS {
            self.0.remove(0);
        }
        self.0.push((scraper, unix_nanos));
    }

    /// 0 for a new one.
    pub fn last(&self, scraper: Scraper) -> u64 {
        self.0.iter().find(|(other, _)| *other == scraper).map_or(0, |(_, last)| *last)
    }

    /// How long ago a process must have ended for no scraper to be waiting for it.
    pub fn lag(&self, now: u64) -> Duration {
        let lags = self.0.iter().map(|(_, last)| Duration::from_nanos(now.saturating_sub(*last)));
        lags.filter(|lag| *lag < SCRAPER_TIMEOUT).max().unwrap_or(SCRAPER_TIMEOUT)
    }
}
