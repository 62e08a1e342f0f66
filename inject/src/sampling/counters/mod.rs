//! Takes rare windows of the GPU's hardware counters, which see all kernels, NVIDIA's included.
//!
//! A launch of the program's opens a window, and a later one closes it. If none comes, the library's thread does.
//! Between windows the counters are free for other processes and for profilers.

mod permits;
mod window;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use warpmeter_proto::{DeviceId, Tally};

use super::budget::now;
use crate::cupti::{self, Reason};
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::region::Region;
use crate::registry::Context;
use crate::sampler::{Dice, REVIEW, Reading, Schedule, Survey, Throw};
use crate::system::exit;
use crate::system::process::say;
use permits::Permits;
use window::{Bill, PATIENCE, Plans, Window};

/// What CUPTI adds to a launch, in seconds, and how many launches end a window early.
const LAUNCH_COST: f64 = 1e-6;
const MOST_LAUNCHES: u64 = 30_000;
/// An open window's launches are added up at this interval.
const CHECK: f64 = 0.05;
/// The library's thread closes a window that is overdue by this much.
const OVERDUE: f64 = 0.5;
/// A device with more windows than another gets the next only if it is this late, since that other may be idle.
const LATE: f64 = 5.0;
/// A reason that may pass is given on stderr only once it has come this often in a row.
const PERSISTENT: u32 = 4;
const WAITING: &str = "no window has ended yet";

pub struct Counters {
    pub permits: Permits,
    /// The time, as bits, before which launches have nothing to do here.
    next: AtomicU64,
    state: Mutex<Option<State>>,
}

/// An open window, with the times at which it opened and is to close, and what it has cost.
struct Open {
    window: Window,
    opened: f64,
    closes: f64,
    cost: f64,
    /// It could not be closed in time, so twins run again and its counts are of no use.
    is_spoiled: bool,
}

struct State {
    schedule: Schedule,
    is_wanted: bool,
    /// The part of the program's time that windows may cost, or last might.
    share: f64,
    /// Set by a failure that will not pass, until windows are asked for anew.
    has_stopped: bool,
    plans: Plans,
    open: Option<Open>,
    began: f64,
    surveys: HashMap<DeviceId, Survey>,
    /// Whether each device's latest window had a surplus of blocks.
    surpluses: HashMap<DeviceId, bool>,
    published: f64,
    said: Vec<Reason>,
}

impl Default for Counters {
    fn default() -> Self {
        Self { permits: Permits::default(), next: f64::INFINITY.to_bits().into(), state: Mutex::default() }
    }
}

impl Counters {
    /// Comes before a call that launches so many kernels. The caller is outside the gate, and holds no permit.
    #[inline]
    pub fn before_launch(
        &self,
        monitor: &'static Monitor,
        context: &Arc<Context>,
        throw: Throw,
        launches: impl Fn() -> u64,
    ) {
        let next = f64::from_bits(self.next.load(Relaxed));
        if next.is_finite()
            && now() >= next
            && let (Ok(mut state), Some(region)) = (self.state.try_lock(), monitor.region())
            && let Some(state) = &mut *state
        {
            let next = state.launching(monitor, region, context, throw, launches());
            self.next.store(next.to_bits(), Relaxed);
        }
    }

    /// The library's thread calls it a few times a second.
    pub fn follow_settings(&self, monitor: &'static Monitor) {
        let (share, now) = (monitor.budget.windows_share(), now());
        let (Ok(mut state), Some(region)) = (self.state.try_lock(), monitor.region()) else { return };
        if state.is_none() && share == 0.0 {
            return;
        }
        let state = state.get_or_insert_with(|| State::new(now, share));
        if share > 0.0 && !state.is_wanted {
            (state.schedule, state.has_stopped) = (Schedule::new(now), false);
            region.set_windows_note(if state.surveys.is_empty() { WAITING } else { "" });
        } else if share == 0.0 && state.is_wanted {
            region.set_windows_note("");
        }
        (state.is_wanted, state.share) = (share > 0.0, if share > 0.0 { share } else { state.share });
        if state.open.as_ref().is_some_and(|open| now >= open.closes + OVERDUE || share == 0.0 && !open.is_spoiled) {
            state.close(monitor, region);
        } else {
            state.release(monitor, region);
        }
        if (now - state.published).abs() >= REVIEW {
            state.publish(region, now);
        }
        monitor.budget.share_with_windows(share > 0.0 && !state.has_stopped);
        self.next.store(state.next().to_bits(), Relaxed);
    }

    /// Closes the window of a context that may be about to end.
    pub fn finish(&self, monitor: &'static Monitor, context: &Context) {
        if let Some(state) = &mut *lock(&self.state)
            && let Some(open) = state.open.as_ref().filter(|open| open.window.context.handle == context.handle)
            && let Some(region) = monitor.region()
        {
            if open.is_spoiled { state.release(monitor, region) } else { state.close(monitor, region) }
        }
    }
}

impl State {
    fn new(now: f64, share: f64) -> Self {
        let (plans, surveys, surpluses, said) = Default::default();
        let schedule = Schedule::new(now);
        Self {
            schedule,
            is_wanted: false,
            share,
            has_stopped: false,
            plans,
            open: None,
            began: now,
            published: now,
            surveys,
            surpluses,
            said,
        }
    }

    fn next(&self) -> f64 {
        match &self.open {
            Some(open) => open.closes.min(now() + CHECK),
            None if !self.is_wanted || self.has_stopped => f64::INFINITY,
            None => self.schedule.due,
        }
    }

    /// Gives the time from which it wants to see launches again.
    fn launching(
        &mut self,
        monitor: &'static Monitor,
        region: &Region,
        context: &Arc<Context>,
        throw: Throw,
        launches: u64,
    ) -> f64 {
        let now = now();
        match &self.open {
            Some(open) if now >= open.closes || !open.is_spoiled && open.launches(region) >= MOST_LAUNCHES => {
                self.close(monitor, region);
            }
            Some(_) => self.release(monitor, region),
            None => {
                let is_due = now >= self.next() && self.schedule.opens(now, throw, launches);
                if is_due && (now > self.schedule.due + LATE || self.is_turn_of(monitor, context)) {
                    self.open(monitor, region, context);
                }
            }
        }
        self.next()
    }

    fn is_turn_of(&self, monitor: &Monitor, context: &Context) -> bool {
        let count = |context: &Context| self.surveys.get(&context.gpu.id).map_or(0, Survey::count);
        monitor.contexts.all().iter().all(|other| count(other) >= count(context))
    }

    fn open(&mut self, monitor: &'static Monitor, region: &Region, context: &Arc<Context>) {
        let Some(_delay) = exit::delay().filter(|_| !monitor.streams.is_capturing()) else { return };
        let mut bill = Bill::default();
        let window = can_have_windows(monitor, context)
            .and_then(|()| Window::open(monitor, region, context, &mut self.plans, &mut bill));
        let (cost, now) = (pay(region, &bill), now());
        match window {
            Ok(window) => {
                log!(monitor, "opened a window of hardware counters at {now:.3}, in {:.1?}", bill.usual + bill.once);
                let closes = now + self.schedule.length(self.share);
                self.open = Some(Open { window, opened: now, closes, cost, is_spoiled: false });
            }
            Err(reason) => self.fail(monitor, region, reason, cost),
        }
    }

    fn close(&mut self, monitor: &'static Monitor, region: &Region) {
        let Some(_delay) = exit::delay() else { return };
        let Some(mut open) = self.open.take() else { return };
        let mut bill = Bill::default();
        let reading = match open.window.context.is_alive() {
            true => open.window.close(monitor, region, PATIENCE, &mut bill),
            false => Err(Reason::ContextEnded),
        };
        if reading.as_ref().err() != Some(&Reason::NeverIdle) {
            bill.usual += Duration::from_secs_f64(open.launches(region) as f64 * LAUNCH_COST);
        }
        let (cost, now) = (open.cost + pay(region, &bill), now());
        log!(monitor, "closed a window of hardware counters, at {now:.3}, at a cost of {cost:.3} s");
        let device = open.window.context.gpu.id;
        match reading {
            // A capture is soon over, and waiting for it costs nothing.
            Err(Reason::NeverIdle) if now < open.opened + 2.0 * LATE && bill.usual.as_secs_f64() < CHECK => {
                self.open = Some(Open { closes: now + CHECK, cost, ..open });
            }
            Err(Reason::NeverIdle) => {
                self.fail(monitor, region, Reason::NeverIdle, cost);
                self.open = Some(Open { closes: self.schedule.due, cost: 0.0, is_spoiled: true, ..open });
            }
            Err(reason) => self.fail(monitor, region, reason, cost),
            Ok(reading) if !open.is_spoiled && self.has_leak(device, &reading) => {
                self.fail(monitor, region, Reason::Leak, cost);
            }
            Ok(reading) => {
                if !reading.launches.is_empty() && !open.is_spoiled {
                    let survey = self.surveys.entry(device).or_insert_with(|| Survey::new(self.began));
                    survey.add(now, &reading, |shape| region.times_of(shape));
                    self.publish(region, now);
                    region.set_windows_note("");
                }
                self.schedule.taken(open.opened, self.share, cost);
                monitor.counters.permits.resume();
            }
        }
    }

    /// Frees the counters that a spoiled window holds, if that takes no wait.
    fn release(&mut self, monitor: &'static Monitor, region: &Region) {
        let Some(open) = self.open.as_mut().filter(|open| open.is_spoiled) else { return };
        let Some(_delay) = exit::delay() else { return };
        let mut bill = Bill::default();
        if open.window.close(monitor, region, Duration::ZERO, &mut bill).err() != Some(Reason::NeverIdle) {
            log!(monitor, "gave up a window of hardware counters at {:.3}", now());
            self.open = None;
        }
        pay(region, &bill);
    }

    /// Another process's blocks seldom get into a window. Blocks that the host does not launch, as a conditional
    /// graph's, are in one window after another.
    fn has_leak(&mut self, device: DeviceId, reading: &Reading) -> bool {
        self.surpluses.insert(device, reading.has_surplus) != Some(true) && reading.has_surplus
    }

    fn publish(&mut self, region: &Region, now: f64) {
        self.published = now;
        for (device, survey) in &self.surveys {
            survey.windows(|shape| region.times_of(shape)).inspect(|windows| region.set_windows(*device, windows));
        }
    }

    fn fail(&mut self, monitor: &Monitor, region: &Region, reason: Reason, cost: f64) {
        monitor.counters.permits.resume();
        self.has_stopped = !reason.may_pass();
        if reason == Reason::HeldByAnother {
            self.schedule.give_way(Dice::of(RandomState::new().hash_one(())));
        }
        self.schedule.failed(now(), self.share, cost);
        log!(monitor, "no window of hardware counters at {:.3}, after {cost:.3} s, since {reason}", now());
        let is_lasting = self.has_stopped || self.schedule.failures >= PERSISTENT;
        if is_lasting || self.surveys.is_empty() {
            region.set_windows_note(&reason.to_string());
        }
        if is_lasting && !self.said.contains(&reason) {
            self.said.push(reason);
            say(format_args!("no hardware counters, since {reason}; the rest goes on"));
        }
    }
}

impl Open {
    fn launches(&self, region: &Region) -> u64 {
        self.window.launches(region).map(|(_, launches)| launches).sum()
    }
}

fn can_have_windows(monitor: &Monitor, context: &Context) -> cupti::Result<()> {
    let on_its_gpu = monitor.contexts.all().iter().filter(|other| other.gpu.id == context.gpu.id).count();
    match context.id {
        _ if context.gpu.under_mps => Err(Reason::UnderMps),
        _ if on_its_gpu > 1 => Err(Reason::SeveralContexts),
        None => Err(Reason::UnsupportedGpu),
        Some(_) => Ok(()),
    }
}

/// Gives the seconds that the next window will cost again.
fn pay(region: &Region, bill: &Bill) -> f64 {
    region.counter.tally(Tally::OverheadNanos, (bill.usual + bill.once).as_nanos() as u64);
    bill.usual.as_secs_f64()
}
