//! Measured launches, from their start until the host has seen them end.
//!
//! A sample adds only events, a fill and copies of `__constant__` data to the launch's stream, and never waits for it.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use warpmeter_sass::results::{self, Reports};

use super::choice::{Choice, measure_of};
use super::graph::Pace;
use super::landing::{Bracket, Ticket};
use super::results::Fetch;
use super::twins::{self, Twin};
use super::whole::Watches;
use super::{Target, exact, faults, timer};
use crate::cuda::{self, Current, Event, Function, Relaxed as RelaxedCapture, ResultSlot, Size};
use crate::launch::Submit;
use crate::lock;
use crate::monitor::Monitor;
use crate::quiesce::{self, Activity, GRACE};
use crate::registry::{Context, Kernel, Lane, Shape};
use crate::sampler::Measure;

/// The most measured launches that a context has in its streams.
const MOST_FLIGHTS: usize = 64;
/// What a pair of events reads on top of a kernel's time up to its fence: when the stream was still busy, and when
/// it was idle. An idle stream also counts the time that the host took to make the launch.
pub(super) const BUSY_BIAS: Duration = Duration::from_nanos(2800);
const IDLE_BIAS: Duration = Duration::from_nanos(1600);
/// A launch call that takes longer was waiting for the kernel, as with CUDA_LAUNCH_BLOCKING.
const SLOWEST_CALL: Duration = Duration::from_micros(40);
/// The seconds that a stream spends on a sample's events, and on clearing a twin's results too.
pub(super) const EVENTS_COST: f64 = 3.4e-6;
const TWIN_COST: f64 = 7e-6;
/// A sample's calls take less than this, unless they wait for room in a busy stream's queue, which costs nothing.
const MAX_CALLS_COST: Duration = Duration::from_micros(100);

/// The samples of all contexts that are not yet in the region.
pub(super) static UNREAD: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn any_unread() -> bool {
    UNREAD.load(Relaxed) != 0
}

/// What it cost the program that the calls for so many `samples` took this `time`.
pub(super) fn cost_of_calls(time: Duration, samples: usize, was_idle: bool) -> Duration {
    if was_idle { time } else { time.min(MAX_CALLS_COST * samples as u32) }
}

pub struct Flight {
    lane: Arc<Lane>,
    kernel: Arc<Kernel>,
    ticket: Ticket,
    /// Before the launch, and after it.
    events: [Event; 2],
    twin: Option<Arc<Twin>>,
    /// It stays with a flight whose twin did not run, since the stream may have yet to clear it.
    slot: Option<ResultSlot>,
    /// False if it is kept only for that.
    is_measured: bool,
}

#[derive(Default)]
pub struct Flights {
    airborne: VecDeque<Flight>,
    pub(super) watches: Watches,
}

impl Flights {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn len(&self) -> usize {
        self.airborne.len() + self.watches.len()
    }

    /// Forgets everything, without a call of the driver.
    pub fn abandon(&mut self, monitor: &Monitor) {
        self.airborne.iter().filter(|flight| flight.is_measured).for_each(|flight| flight.ticket.forfeit(monitor));
        self.airborne.iter().for_each(|flight| note_read(&flight.lane));
        self.watches.abandon();
        self.airborne.clear();
    }

    /// A kernel has faulted, and it may have been a twin.
    pub fn report_fault(&self, monitor: &Monitor, fault: cuda::Status) {
        faults::report(monitor, fault, &Vec::from_iter(self.twinned()));
    }

    /// The symbols of the kernels whose twins are in flight.
    fn twinned(&self) -> impl Iterator<Item = Arc<str>> {
        self.airborne.iter().filter(|flight| flight.twin.is_some()).map(|flight| Arc::clone(&flight.kernel.symbol))
    }

    fn has_room(&self, launches: usize) -> bool {
        // With nothing in the air, waiting would free nothing.
        self.airborne.is_empty() || self.airborne.len() + launches <= MOST_FLIGHTS.max(2 * launches)
    }
}

pub(super) fn note_unread(lane: &Lane) {
    UNREAD.fetch_add(1, Relaxed);
    lane.unread.fetch_add(1, Relaxed);
}

pub(super) fn note_read(lane: &Lane) {
    UNREAD.fetch_sub(1, Relaxed);
    lane.unread.fetch_sub(1, Relaxed);
}

/// Whether this many more launches can be measured. `--exact` waits until they can.
pub fn await_room(monitor: &'static Monitor, context: &Context, launches: usize) -> bool {
    let has_room = || lock(&context.flights).has_room(launches);
    has_room() || monitor.exact.is_some() && exact::wait(monitor, || Activity::idle_if(has_room()))
}

/// `--exact` waits for a slot as long as any is on its way back.
fn take_slot(monitor: &'static Monitor, context: &Arc<Context>) -> Option<ResultSlot> {
    let results = &context.home().results;
    let mut slot = lock(results).take_slot();
    if slot.is_none() && monitor.exact.is_some() {
        exact::wait(monitor, || {
            let flights = lock(&context.flights);
            let mut results = lock(results);
            slot = results.take_slot();
            let is_any_in_use = results.is_fetching() || flights.airborne.iter().any(|flight| flight.slot.is_some());
            Activity::idle_if(slot.is_some() || !is_any_in_use)
        });
    }
    slot
}

impl Flight {
    /// Takes what a measured launch needs. The flight must then [`Flight::depart`], to give that back.
    pub(super) fn new(
        monitor: &'static Monitor,
        lane: &Arc<Lane>,
        kernel: &Arc<Kernel>,
        shape: &Arc<Shape>,
        size: &Size,
        Choice { twin, pick, cost }: Choice,
        current: &Current,
    ) -> Option<Self> {
        let events = [(); 2].map(|()| lane.context.take_event(current).ok());
        let has_events = events.iter().all(Option::is_some);
        let slot = if has_events && twin.is_some() { take_slot(monitor, &lane.context) } else { None };
        let ([Some(start), Some(end)], true) = (events, slot.is_some() == twin.is_some()) else {
            lane.context.return_events(events.into_iter().flatten());
            return None;
        };
        let reports = timer::reports(size, &lane.context.gpu);
        let ticket =
            Ticket { shape: Arc::clone(shape), size: *size, pick, cost, reports, bracket: Bracket::Kernel(BUSY_BIAS) };
        let (lane, kernel) = (Arc::clone(lane), Arc::clone(kernel));
        Some(Self { lane, kernel, ticket, events: [start, end], twin, slot, is_measured: false })
    }

    /// A graph's own time corrects that of its nodes, so their twins time no fence.
    pub(super) fn of_node(mut self) -> Self {
        if self.ticket.reports == Reports::AllWithFence {
            self.ticket.reports = Reports::All;
        }
        self
    }

    /// Its slot is never used again, since something may go on writing it.
    pub(super) fn leak_slot(&mut self) {
        self.slot = None;
    }

    pub(super) fn expected_slowness(&self) -> f64 {
        self.ticket.cost.seconds
    }

    /// Says that its events time a whole graph, whose twins are `expected` to add so much together.
    pub(super) fn joins_graph(&mut self, pace: &Arc<Pace>, expected: f64) {
        let part = if expected > 0.0 { self.expected_slowness() / expected } else { 0.0 };
        self.ticket.bracket = Bracket::Graph(Arc::clone(pace), part);
    }

    /// Puts into the stream what comes before a twin, and gives the twin and its last argument.
    pub(super) fn board(&self) -> Option<(Function, [u64; 2])> {
        let (stream, twin, slot) = (self.lane.stream, self.twin.as_ref()?, self.slot.as_ref()?);
        slot.clear(stream).ok()?;
        twin.constants.iter().try_for_each(|[to, from, bytes]| stream.copy(*to, *from, *bytes)).ok()?;
        self.events[0].record(stream).ok()?;
        let argument = match self.ticket.cost.partial {
            Some(share) => results::partial_argument(slot.device, share, RandomState::new().hash_one(()) as u32),
            None => results::argument(slot.device, self.ticket.reports),
        };
        Some((twin.function, argument))
    }

    /// Launches the twin or, failing that, the original, and says whether the driver accepted one.
    /// `count` runs once it has, before any result can be read.
    pub fn take_off(mut self, target: &Target<'_>, call: &dyn Submit, count: impl FnOnce()) -> bool {
        let (stream, began, _relaxed) = (self.lane.stream, Instant::now(), RelaxedCapture::new());
        let was_idle = stream.is_idle() == Ok(true);
        let timed = |launch: &dyn Fn() -> bool| {
            let launched = Instant::now();
            launch().then(|| launched.elapsed())
        };
        let boarded = self.board().zip(self.twin.as_ref());
        let as_twin = boarded.and_then(|((_, argument), twin)| timed(&|| call.twin(twin, argument)));
        if boarded.is_some() && as_twin.is_none() {
            self.check_for_fault(target.monitor);
        }
        let started = as_twin.is_some() || self.events[0].record(stream).is_ok();
        let launching = as_twin.or_else(|| timed(&|| call.original()));

        if let Some(twin) = self.twin.take_if(|_| as_twin.is_none()).filter(|_| launching.is_some()) {
            twins::decline(
                target.monitor,
                &self.kernel,
                |key| key.kind == twin.kind,
                "the driver refused to launch its twin",
            );
        }
        launching.is_some().then(count);
        if let Some(took) = launching.filter(|_| was_idle) {
            self.ticket.bracket = Bracket::Kernel(IDLE_BIAS + took.min(SLOWEST_CALL));
        }
        let ours = || cost_of_calls(began.elapsed().saturating_sub(launching.unwrap_or_default()), 1, was_idle);
        self.depart(target.monitor, started && launching.is_some(), ours());
        target.monitor.budget.spend(target.region, ours());
        launching.is_some()
    }

    /// Puts into the stream what comes after the launch, if that was made as planned. The sample has
    /// `taken` so much of the host's time until now.
    pub(super) fn depart(mut self, monitor: &'static Monitor, launched: bool, taken: Duration) {
        let began = Instant::now();
        let has_end = self.events[1].record(self.lane.stream).is_ok();
        let measured = launched && has_end;
        if launched && !measured {
            self.check_for_fault(monitor);
        }
        if let Some(region) = monitor.region().filter(|_| measured) {
            let kind = self.twin.as_ref().map(|twin| twin.kind);
            let (measure, on_gpu) = kind.map_or((Measure::Time, EVENTS_COST), |kind| (measure_of(kind), TWIN_COST));
            let fixed_cost = (taken + began.elapsed().min(MAX_CALLS_COST)).as_secs_f64() + on_gpu;
            if self.ticket.pick.is_some() {
                lock(&self.ticket.shape.history).note_start(measure, kind.is_some(), fixed_cost);
            }
            monitor.budget.settle(region, on_gpu, 0.0);
            // The host may be far ahead of the GPU, and must not spend the same credit again meanwhile.
            monitor.budget.account().set_aside(if measure == Measure::Counts { self.expected_slowness() } else { 0.0 });
        }
        // A stream that takes no event has faulted, and the slot ends with its context.
        let lane = Arc::clone(&self.lane);
        if has_end {
            (self.is_measured, self.twin) = (measured, self.twin.filter(|_| measured));
            note_unread(&lane);
            lock(&lane.context.flights).airborne.push_back(self);
        } else {
            lane.context.return_events(self.events);
        }
    }

    /// A twin can fault before the calls that follow it, or within its launch if that waits.
    fn check_for_fault(&self, monitor: &Monitor) {
        if let Some(fault) =
            self.twin.as_ref().and_then(|_| self.lane.stream.is_idle().err()).filter(|it| it.is_fault())
        {
            let mut symbols = vec![Arc::clone(&self.kernel.symbol)];
            symbols.extend(lock(&self.lane.context.flights).twinned());
            faults::report(monitor, fault, &symbols);
        }
    }

    /// Books a launch that has ended, or starts to fetch its twin's results.
    fn land(self, monitor: &'static Monitor) {
        let Self { lane, kernel, ticket, events: [start, end], twin, slot, is_measured } = self;
        let (context, elapsed) = (lane.context.home(), is_measured.then(|| start.nanos_until(end).ok()).flatten());
        lane.context.return_events([start, end]);
        let current = if twin.is_some() { context.handle.enter().ok() } else { None };
        match (elapsed, twin, slot) {
            (Some(elapsed), Some(twin), Some(slot)) if current.is_some() => {
                lock(&context.results).fetch(monitor, Fetch { kernel, ticket, twin, slot, elapsed });
            }
            (elapsed, twin, slot) => {
                match elapsed {
                    Some(elapsed) if twin.is_none() => _ = ticket.land(monitor, context, &kernel, elapsed, None),
                    _ if is_measured => ticket.forfeit(monitor),
                    _ => {}
                }
                if let Some(slot) = slot {
                    lock(&context.results).return_slot(slot);
                }
            }
        }
    }
}

/// Takes the samples of a context as far as they have come, and says whether any moved on.
pub fn collect(monitor: &'static Monitor, context: &Arc<Context>) -> bool {
    collect_within(monitor, context, if monitor.exact.is_some() { Duration::from_secs(1) } else { GRACE })
}

pub fn collect_all(monitor: &'static Monitor) -> bool {
    monitor.contexts.all().iter().filter(|context| collect(monitor, context)).count() > 0
}

/// The same, except in a context where another thread is at it.
pub fn collect_all_without_waiting(monitor: &'static Monitor) -> bool {
    monitor.contexts.all().iter().filter(|context| collect_within(monitor, context, Duration::ZERO)).count() > 0
}

/// `timeout` is for the context's lock, whose holder the driver may be keeping.
fn collect_within(monitor: &'static Monitor, context: &Arc<Context>, timeout: Duration) -> bool {
    let has_landed = context.home().results.try_lock().is_ok_and(|mut it| it.land(monitor, context.home()));
    let mut flights = None;
    let mut try_lock = || {
        flights = context.flights.try_lock().ok();
        Activity::idle_if(flights.is_some())
    };
    let _ = quiesce::spin(timeout.min(GRACE), &mut try_lock) || quiesce::wait(timeout.saturating_sub(GRACE), try_lock);
    let (Some(mut flights), Some(_alive)) = (flights, monitor.contexts.keep_alive()) else { return has_landed };
    if flights.is_empty() || !context.is_alive() {
        return has_landed;
    }
    // A stream finishes its launches in order, so one that is not done answers for the rest.
    let (mut busy, mut index, before) = (Vec::new(), 0, flights.len());
    while let Some(flight) = flights.airborne.get(index) {
        let lane = Arc::as_ptr(&flight.lane);
        match if busy.contains(&lane) { Ok(false) } else { flight.events[1].is_done() } {
            Ok(false) => {
                busy.extend((!busy.contains(&lane)).then_some(lane));
                index += 1;
            }
            Ok(true) => {
                let Some(flight) = flights.airborne.remove(index) else { break };
                let lane = Arc::clone(&flight.lane);
                flight.land(monitor);
                note_read(&lane);
            }
            Err(status) => {
                if status.is_fault() {
                    flights.report_fault(monitor, status);
                }
                flights.abandon(monitor);
            }
        }
    }
    flights.watches.collect(monitor);
    has_landed || flights.len() < before
}
