//! What each scraper has been served, from which follow two things: how long ended processes must stay, and when a
//! new series may leave its first value of 0.
//!
//! A scrape that was sent may still have timed out, and two scrapers may share an address. So nothing counts as
//! delivered after one scrape. Scrapes are numbered as the rounds of a
//! [`SeriesLog`](crate::accounting::series_log::SeriesLog).

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::sinks::http::Scraper;

/// How long each scraper is served an ended process, at least.
pub const SERVE_ENDED: Duration = Duration::from_secs(300);
/// How long ended processes wait for a scraper that has fallen silent, and for the last one that sent Prometheus's
/// header. One without it that has come only once is probably a person, and is waited for [`SERVE_ENDED`].
const WAIT: Duration = Duration::from_secs(3600);
const WAIT_FOR_LAST: Duration = Duration::from_secs(24 * 3600);
/// A series stays at 0 for between one and two times this, if a scraper that it waits for does not come.
const HOLD: Duration = Duration::from_secs(120);
/// The most that the time between two scrapes counts towards [`SERVE_ENDED`]. A longer gap may be an outage.
const MAX_GAP: Duration = Duration::from_secs(60);
const MAX_SCRAPERS: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
struct Record {
    scraper: Scraper,
    /// The latest scrape that it took whole, and the one before. 0 for none.
    last: u64,
    before_last: u64,
    #[serde(with = "as_age")]
    seen: Instant,
    /// It has had the processes that ended before `delivered` for [`SERVE_ENDED`]. Those before `next_delivered`
    /// follow.
    #[serde(skip)]
    delivered: Option<Instant>,
    #[serde(skip)]
    next_delivered: Option<Instant>,
    /// How long it has been scraping since `next_delivered`.
    #[serde(skip)]
    scraping: Duration,
}

/// Stores a time as the seconds since then.
mod as_age {
    use std::time::{Duration, Instant};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Instant, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(time.elapsed().as_secs())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Instant, D::Error> {
        let age = Duration::from_secs(u64::deserialize(deserializer)?);
        Ok(Instant::now().checked_sub(age).unwrap_or_else(Instant::now))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Scrapers {
    /// The one that was seen last comes last.
    records: Vec<Record>,
    /// Series that were first in this scrape or an earlier one have their real values for every Prometheus.
    released: u64,
    /// A scrape whose series are released when it is [`HOLD`] old.
    #[serde(skip)]
    held: Option<(u64, Instant)>,
}

/// What one scrape shows.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// Series that were first in a later scrape than this are shown as 0.
    pub released: u64,
    /// The scraper's last scrape. The gauges of a process that had ended by then are left out.
    pub last: u64,
}

impl Scrapers {
    /// Begins scrape number `round`.
    ///
    /// All that send Prometheus's header get the same values, so none sees a series fall, whichever address it comes
    /// from. They get 0 until each has scraped twice. Any other client gets 0 once, if it has been here before.
    pub fn view(&mut self, scraper: Scraper, round: u64, now: Instant) -> View {
        let own = self.records.iter().find(|record| record.scraper == scraper);
        let last = own.map_or(0, |record| record.last);
        if !scraper.is_prometheus {
            return View { released: if own.is_some() { last } else { round }, last };
        }
        let is_awaited = |record: &&Record| record.scraper.is_prometheus && now - record.seen < SERVE_ENDED;
        let all_have = self.records.iter().filter(is_awaited).map(|record| record.before_last);
        self.released = self.released.max(all_have.fold(own.map_or(0, |record| record.before_last), u64::min));
        if let Some((overdue, _)) = self.held.take_if(|(_, since)| now - *since >= HOLD) {
            self.released = self.released.max(overdue);
        }
        self.held.get_or_insert((round, now));
        View { released: self.released, last }
    }

    /// Notes that all of a scrape has been sent. Returns whether the scraper is new.
    pub fn served(&mut self, scraper: Scraper, round: u64, now: Instant) -> bool {
        let (delivered, next_delivered, scraping) = Default::default();
        let new = Record { scraper, last: 0, before_last: 0, seen: now, delivered, next_delivered, scraping };
        let mut record = self.records.extract_if(.., |record| record.scraper == scraper).next().unwrap_or(new);
        if record.next_delivered.is_some() {
            record.scraping += MAX_GAP.min(now - record.seen);
        }
        (record.before_last, record.last, record.seen) = (record.last, round.max(record.last), now);
        if record.scraping >= SERVE_ENDED {
            (record.delivered, record.scraping) = (record.next_delivered.take(), Duration::ZERO);
        }
        record.next_delivered.get_or_insert(now);
        if self.records.len() == MAX_SCRAPERS {
            self.records.remove(self.records.iter().position(|it| !it.scraper.is_prometheus).unwrap_or(0));
        }
        self.records.reserve_exact(MAX_SCRAPERS - self.records.len());
        let is_new = record.before_last == 0;
        self.records.push(record);
        is_new
    }

    fn last_prometheus(&self) -> Option<&Record> {
        self.records.iter().rfind(|record| record.scraper.is_prometheus)
    }

    fn awaited(&self, now: Instant) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| {
            let wait = match self.last_prometheus() {
                Some(last) if last.scraper == record.scraper => WAIT_FOR_LAST,
                _ if record.scraper.is_prometheus || record.before_last > 0 => WAIT,
                _ => SERVE_ENDED,
            };
            now - record.seen < wait
        })
    }

    /// How long ago a process must have ended for no scraper to need it.
    pub fn lag(&self, now: Instant) -> Duration {
        let lag = |record: &Record| record.delivered.map_or(WAIT_FOR_LAST, |delivered| now - delivered);
        self.awaited(now).map(lag).fold(SERVE_ENDED, Duration::max)
    }

    /// Forgets a scraper that has been silent for [`WAIT`], unless it is the last Prometheus or came only once.
    pub fn take_lost(&mut self, now: Instant) -> Option<Scraper> {
        let last = self.last_prometheus().map(|record| record.scraper);
        let is_lost = |it: &mut Record| it.before_last > 0 && now - it.seen >= WAIT && Some(it.scraper) != last;
        self.records.extract_if(.., is_lost).next().map(|record| record.scraper)
    }

    pub fn awaits_any(&self, now: Instant) -> bool {
        self.awaited(now).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn prometheus(host: u8) -> Scraper {
        Scraper { address: Ipv4Addr::new(10, 0, 0, host).into(), user_agent: 0, is_prometheus: true }
    }

    /// Two scrapers with random intervals and outages, and a job that ends at a random time.
    #[test]
    fn each_scraper_gets_an_ended_job_and_never_sees_it_fall() {
        for seed in 0..300 {
            let (mut random, start) = (fastrand::Rng::with_seed(seed), Instant::now());
            let (intervals, end) = ([random.u64(5..=60), random.u64(5..=400)], random.u64(500..2000));
            let outage = random.u64(500..2000);
            let outage = outage..outage + random.u64(..2700);
            let (mut scrapers, mut round, mut first_round) = (Scrapers::default(), 0, None);
            let (mut is_kept, mut got) = (true, [Vec::new(), Vec::new()]);
            for second in 0..12_000 {
                let now = start + Duration::from_secs(second);
                for index in (0..2).filter(|index| second % intervals[*index] == 0) {
                    if index == 1 && outage.contains(&second) {
                        continue;
                    }
                    round += 1;
                    let view = scrapers.view(prometheus(index as u8), round, now);
                    if second >= end && is_kept {
                        got[index].push(*first_round.get_or_insert(round) <= view.released);
                    }
                    scrapers.served(prometheus(index as u8), round, now);
                }
                is_kept &= Duration::from_secs(second.saturating_sub(end)) < scrapers.lag(now);
            }
            assert!(!is_kept, "seed {seed}");
            assert_eq!(got[0][..2], [false, false], "seed {seed}");
            assert!(got.iter().all(|got| got.is_sorted() && got.last() == Some(&true)), "seed {seed}: {got:?}");
        }
    }
}
