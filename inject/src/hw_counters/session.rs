//! The state machine of a process's windows: which is open, what each has counted, and what follows a failure.
//!
//! A process that finds the counters taken tries again later, and from then on keeps to times of its own. A process
//! with several GPUs gives them windows in turn.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use warpmeter_proto::{DeviceId, Tally};

use super::HwParts;
use super::window::{EdgeCost, IDLE_TIMEOUT, Plans, Window};
use crate::budget::now;
use crate::config::log;
use crate::driver::cupti::{self, Reason};
use crate::measure::{ContextState, Contexts, Recorder};
use crate::policy::{CounterRng, Draw, HwEstimator, HwReading, HwSchedule, LeakFilter, REPLAN_INTERVAL};
use crate::registry::Context;
use crate::shm::Region;
use crate::sys::exit;
use crate::sys::process::say;

/// What CUPTI adds to a launch, in seconds, and how many launches end a window early.
const LAUNCH_COST: f64 = 1e-6;
const MAX_LAUNCHES: u64 = 30_000;
/// An open window's launches are added up at this interval, in seconds.
const CHECK_INTERVAL: f64 = 0.05;
/// The library's thread closes a window that is overdue by this much.
const MAX_OVERDUE: f64 = 0.5;
/// A device with more windows than another gets the next only if it is this late, since that other may be idle.
const TURN_TIMEOUT: f64 = 5.0;
/// A reason that may pass is given on stderr only once it has come this often in a row.
const LASTING_FAILURES: u32 = 4;
const WAITING: &str = "no window has ended yet";

struct OpenWindow {
    window: Window,
    opened: f64,
    closes: f64,
    /// The seconds that it has cost so far.
    cost: f64,
    /// It could not be closed in time, so twins run again and its counts are of no use.
    is_invalid: bool,
}

impl OpenWindow {
    fn launches(&self, region: &Region) -> u64 {
        self.window.launches(region).map(|(_, launches)| launches).sum()
    }
}

pub struct Session {
    schedule: HwSchedule,
    is_wanted: bool,
    /// The share of the program's time that windows may cost, or last might.
    share: f64,
    /// Set by a failure that will not pass, until windows are asked for anew.
    has_stopped: bool,
    plans: Plans,
    open: Option<OpenWindow>,
    began: f64,
    estimators: HashMap<DeviceId, HwEstimator>,
    leak_filters: HashMap<DeviceId, LeakFilter>,
    /// When the estimates were last written to the region.
    published: f64,
    /// The reasons that have been given on stderr.
    reported: Vec<Reason>,
}

impl Session {
    pub fn new(now: f64, share: f64) -> Self {
        Self {
            schedule: HwSchedule::new(now),
            is_wanted: false,
            share,
            has_stopped: false,
            plans: Plans::default(),
            open: None,
            began: now,
            estimators: HashMap::new(),
            leak_filters: HashMap::new(),
            published: now,
            reported: Vec::new(),
        }
    }

    /// The time from which it wants to see launches again.
    pub fn next_check(&self) -> f64 {
        match &self.open {
            Some(open) => open.closes.min(now() + CHECK_INTERVAL),
            None if !self.is_wanted || self.has_stopped => f64::INFINITY,
            None => self.schedule.due,
        }
    }

    pub fn before_launch(&mut self, parts: HwParts<'_>, context: &Arc<ContextState>, draw: Draw, launches: u64) {
        let (region, now) = (parts.collector.recorder.region, now());
        match &self.open {
            Some(open) if now >= open.closes || !open.is_invalid && open.launches(region) >= MAX_LAUNCHES => {
                self.close(parts);
            }
            Some(_) => self.release_invalid(parts),
            None => {
                let is_due = now >= self.next_check() && self.schedule.opens(now, draw, launches);
                let is_late = now > self.schedule.due + TURN_TIMEOUT;
                if is_due && (is_late || self.is_turn_of(parts.collector.contexts, &context.context)) {
                    self.open(parts, context);
                }
            }
        }
    }

    /// `share` is what the settings now allow, and 0 if they want no windows.
    pub fn follow_settings(&mut self, parts: HwParts<'_>, now: f64, share: f64) {
        let (Recorder { region, budget, .. }, is_wanted) = (parts.collector.recorder, share > 0.0);
        if is_wanted && !self.is_wanted {
            (self.schedule, self.has_stopped) = (HwSchedule::new(now), false);
            region.set_windows_note(if self.estimators.is_empty() { WAITING } else { "" });
        } else if !is_wanted && self.is_wanted {
            region.set_windows_note("");
        }
        self.is_wanted = is_wanted;
        if is_wanted {
            self.share = share;
        }
        if self.open.as_ref().is_some_and(|open| now >= open.closes + MAX_OVERDUE || !is_wanted && !open.is_invalid) {
            self.close(parts);
        } else {
            self.release_invalid(parts);
        }
        if (now - self.published).abs() >= REPLAN_INTERVAL {
            self.publish(region, now);
        }
        budget.share_with_hw_counters(is_wanted && !self.has_stopped);
    }

    pub fn finish(&mut self, parts: HwParts<'_>, context: &ContextState) {
        if let Some(open) = &self.open
            && open.window.context.context.handle == context.context.handle
        {
            if open.is_invalid { self.release_invalid(parts) } else { self.close(parts) }
        }
    }

    /// Whether no other device has had fewer windows.
    fn is_turn_of(&self, contexts: &Contexts, context: &Context) -> bool {
        let count = |context: &Context| self.estimators.get(&context.gpu.id).map_or(0, HwEstimator::count);
        contexts.all().iter().all(|other| count(&other.context) >= count(context))
    }

    fn open(&mut self, parts: HwParts<'_>, context: &Arc<ContextState>) {
        let Some(_delay) = exit::delay() else { return };
        if parts.collector.quiesce.streams.is_capturing() {
            return;
        }
        let mut edge = EdgeCost::default();
        let window = can_have_windows(parts.collector.contexts, &context.context)
            .and_then(|()| Window::open(parts, context, &mut self.plans, &mut edge));
        let (cost, now) = (edge.pay(parts.collector.recorder.region), now());
        match window {
            Ok(window) => {
                log!("opened a window of hardware counters at {now:.3}, in {:.1?}", edge.recurring + edge.once);
                let closes = now + self.schedule.length(self.share);
                self.open = Some(OpenWindow { window, opened: now, closes, cost, is_invalid: false });
            }
            Err(reason) => self.fail(parts, reason, cost),
        }
    }

    fn close(&mut self, parts: HwParts<'_>) {
        let Some(_delay) = exit::delay() else { return };
        let Some(mut open) = self.open.take() else { return };
        let (region, context) = (parts.collector.recorder.region, Arc::clone(&open.window.context.context));
        let mut edge = EdgeCost::default();
        let reading = if context.is_alive() {
            open.window.close(parts, IDLE_TIMEOUT, &mut edge)
        } else {
            Err(Reason::ContextEnded)
        };
        if reading.as_ref().err() != Some(&Reason::NeverIdle) {
            edge.recurring += Duration::from_secs_f64(open.launches(region) as f64 * LAUNCH_COST);
        }
        let (cost, now) = (open.cost + edge.pay(region), now());
        log!("closed a window of hardware counters, at {now:.3}, at a cost of {cost:.3} s");
        match reading {
            // A capture is soon over, and waiting for it costs nothing.
            Err(Reason::NeverIdle)
                if now < open.opened + 2.0 * TURN_TIMEOUT && edge.recurring.as_secs_f64() < CHECK_INTERVAL =>
            {
                self.open = Some(OpenWindow { closes: now + CHECK_INTERVAL, cost, ..open });
            }
            Err(Reason::NeverIdle) => {
                self.fail(parts, Reason::NeverIdle, cost);
                self.open = Some(OpenWindow { closes: self.schedule.due, cost: 0.0, is_invalid: true, ..open });
            }
            Err(reason) => self.fail(parts, reason, cost),
            Ok(reading) => {
                if !open.is_invalid
                    && let Err(reason) = self.add_reading(region, context.gpu.id, &reading, now)
                {
                    return self.fail(parts, reason, cost);
                }
                self.schedule.note_window(open.opened, self.share, cost);
                parts.permits.resume();
            }
        }
    }

    fn add_reading(&mut self, region: &Region, device: DeviceId, reading: &HwReading, now: f64) -> cupti::Result<()> {
        let has_opaque_graphs = region.counter.tallied(Tally::OpaqueGraphLaunches) > 0;
        let filter = self.leak_filters.entry(device).or_default();
        if !filter.accepts(reading.started_blocks, reading.launched_blocks, has_opaque_graphs) {
            return Err(Reason::Leak);
        }
        if !reading.launches.is_empty() {
            let estimator = self.estimators.entry(device).or_insert_with(|| HwEstimator::new(self.began));
            estimator.add(now, reading, |shape| region.mean_times(shape));
            self.publish(region, now);
            region.set_windows_note("");
        }
        Ok(())
    }

    /// Frees the counters that an invalid window holds, if that takes no wait.
    fn release_invalid(&mut self, parts: HwParts<'_>) {
        let Some(open) = self.open.as_mut().filter(|open| open.is_invalid) else { return };
        let Some(_delay) = exit::delay() else { return };
        let mut edge = EdgeCost::default();
        let closed = open.window.close(parts, Duration::ZERO, &mut edge);
        if closed.err() != Some(Reason::NeverIdle) {
            log!("gave up a window of hardware counters at {:.3}", now());
            self.open = None;
        }
        edge.pay(parts.collector.recorder.region);
    }

    fn publish(&mut self, region: &Region, now: f64) {
        self.published = now;
        for (device, estimator) in &self.estimators {
            if let Some(estimate) = estimator.estimate(|shape| region.mean_times(shape)) {
                region.set_windows(*device, &estimate);
            }
        }
    }

    fn fail(&mut self, parts: HwParts<'_>, reason: Reason, cost: f64) {
        parts.permits.resume();
        self.has_stopped = !reason.may_pass();
        if reason == Reason::HeldByAnother {
            self.leak_filters.values_mut().for_each(LeakFilter::note_contention);
            self.schedule.desynchronize(CounterRng::keyed(RandomState::new().hash_one(())));
        }
        self.schedule.note_failure(now(), self.share, cost);
        log!("no window of hardware counters at {:.3}, after {cost:.3} s, since {reason}", now());
        let is_lasting = self.has_stopped || self.schedule.failures >= LASTING_FAILURES;
        if is_lasting || self.estimators.is_empty() {
            parts.collector.recorder.region.set_windows_note(&reason.to_string());
        }
        if is_lasting && !self.reported.contains(&reason) {
            self.reported.push(reason);
            say(format_args!("no hardware counters, since {reason}; the rest goes on"));
        }
    }
}

fn can_have_windows(contexts: &Contexts, context: &Context) -> cupti::Result<()> {
    let on_its_gpu = contexts.all().iter().filter(|other| other.context.gpu.id == context.gpu.id).count();
    if context.gpu.under_mps {
        Err(Reason::UnderMps)
    } else if on_its_gpu > 1 {
        Err(Reason::SeveralContexts)
    } else if context.id.is_none() {
        Err(Reason::UnsupportedGpu)
    } else {
        Ok(())
    }
}
