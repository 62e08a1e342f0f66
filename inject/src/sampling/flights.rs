//! Measured launches, from their start until their results are in the region.
//!
//! Everything happens in the order of the launch's own stream, so nothing ever waits for the GPU.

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
use super::twins::{self, Twin};
use super::whole::Watches;
use super::{Target, faults, idle, timer};
use crate::cuda::{self, Current, Event, Function, Relaxed as RelaxedCapture, ResultSlot, Size};
use crate::launch::Submit;
use crate::lock;
use crate::monitor::Monitor;
use crate::registry::{Context, Kernel, Lane, Shape};
use crate::sampler::Measure;

/// The most measured launches that a context has unread. Their results take 4 MiB.
const MOST_FLIGHTS: usize = 64;
/// What a pair of events reads on top of a kernel's time up to its fence: when the stream was still busy, and when
/// it was idle. An idle stream also counts the time that the host took to make the launch.
pub(super) const BUSY_BIAS: Duration = Duration::from_nanos(2800);
const IDLE_BIAS: Duration = Duration::from_nanos(1600);
/// A launch call that takes longer was waiting for the kernel, as with CUDA_LAUNCH_BLOCKING.
const SLOWEST_CALL: Duration = Duration::from_micros(40);
/// The seconds that a stream spends on a sample's events, and on clearing and fetching a twin's results too.
pub(super) const EVENTS_COST: f64 = 3.4e-6;
const TWIN_COST: f64 = 10e-6;

pub(super) static IN_THE_AIR: AtomicUsize = AtomicUsize::new(0);

pub fn any_in_the_air() -> bool {
    IN_THE_AIR.load(Relaxed) != 0
}

pub struct Flight {
    lane: Arc<Lane>,
    kernel: Arc<Kernel>,
    ticket: Ticket,
    /// Before the launch, after it, and after a twin's results were fetched.
    events: [Event; 3],
    twin: Option<(Arc<Twin>, ResultSlot)>,
}

#[derive(Default)]
pub struct Flights {
    airborne: VecDeque<Flight>,
    pub(super) watches: Watches,
    /// The free places for twins' results, and how many there are and should be in all.
    slots: Vec<ResultSlot>,
    allocated: usize,
    wanted: usize,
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
        self.airborne.iter().for_each(|flight| flight.ticket.forfeit(monitor));
        IN_THE_AIR.fetch_sub(self.len(), Relaxed);
        *self = Self::default();
    }

    /// A kernel has faulted, and it may have been a twin.
    pub fn report_fault(&self, monitor: &Monitor, fault: cuda::Status) {
        faults::report(monitor, fault, &Vec::from_iter(self.twinned()));
    }

    /// The symbols of the kernels whose twins are in flight.
    fn twinned(&self) -> impl Iterator<Item = Arc<str>> {
        self.airborne.iter().filter(|flight| flight.twin.is_some()).map(|flight| Arc::clone(&flight.kernel.symbol))
    }

    /// Asks for at least this many slots at the next load, and says whether there are fewer now.
    pub fn want_slots(&mut self, count: usize) -> bool {
        self.wanted = self.wanted.max(count.next_power_of_two());
        self.allocated < count
    }

    fn has_room(&self, launches: usize) -> bool {
        // With nothing in the air, waiting would free nothing.
        self.airborne.is_empty() || self.airborne.len() + launches <= MOST_FLIGHTS.max(self.allocated)
    }

    fn release(&mut self, flight: Flight) {
        flight.lane.context.return_events(flight.events);
        self.slots.extend(flight.twin.map(|(_, slot)| slot));
    }
}

/// Makes room for twins' results. It may wait for the GPU, so that must be idle.
pub fn allocate(context: &Context, current: &Current) -> cuda::Result<()> {
    let missing = {
        let flights = lock(&context.flights);
        flights.wanted.max(MOST_FLIGHTS).saturating_sub(flights.allocated)
    };
    if missing > 0 {
        let slots = current.allocate_results(missing)?;
        let mut flights = lock(&context.flights);
        flights.slots.extend(slots);
        flights.allocated += missing;
    }
    Ok(())
}

/// Whether this many more launches can be measured. `--exact` waits until they can.
pub fn await_room(monitor: &'static Monitor, context: &Context, launches: usize) -> bool {
    let has_room = || lock(&context.flights).has_room(launches);
    has_room() || monitor.exact.is_some() && idle::wait_exactly(monitor, context, || Some(has_room()))
}

impl Flight {
    /// Takes what a measured launch needs.
    pub(super) fn new(
        lane: &Arc<Lane>,
        kernel: &Arc<Kernel>,
        shape: &Arc<Shape>,
        size: &Size,
        Choice { twin, pick, cost }: Choice,
        current: &Current,
    ) -> Option<Self> {
        let twin = match twin {
            Some(twin) => Some((twin, lock(&lane.context.flights).slots.pop()?)),
            None => None,
        };
        let events = [(); 3].map(|()| lane.context.take_event(current).unwrap_or_default());
        let reports = timer::reports(size, &lane.context.gpu);
        let ticket =
            Ticket { shape: Arc::clone(shape), size: *size, pick, cost, reports, bracket: Bracket::Kernel(BUSY_BIAS) };
        let (lane, kernel) = (Arc::clone(lane), Arc::clone(kernel));
        (!events.contains(&Event(0))).then_some(Self { lane, kernel, ticket, events, twin })
    }

    /// A graph's own time corrects that of its nodes, so their twins time no fence.
    pub(super) fn of_node(mut self) -> Self {
        if self.ticket.reports == Reports::AllWithFence {
            self.ticket.reports = Reports::All;
        }
        self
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
        let (stream, (twin, slot)) = (self.lane.stream, self.twin.as_ref()?);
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
        let as_twin = boarded.and_then(|((_, argument), (twin, _))| timed(&|| call.twin(twin, argument)));
        if boarded.is_some() && as_twin.is_none() {
            self.check_for_fault(target.monitor);
        }
        let started = as_twin.is_some() || self.events[0].record(stream).is_ok();
        let launching = as_twin.or_else(|| timed(&|| call.original()));

        // The stream may yet clear the slot of a twin that did not run, so that is not used again.
        if let Some((twin, _)) = self.twin.take_if(|_| as_twin.is_none()).filter(|_| launching.is_some()) {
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
        let ours = || began.elapsed().saturating_sub(launching.unwrap_or_default());
        self.depart(target.monitor, started && launching.is_some(), ours());
        target.monitor.budget.spend(target.region, ours());
        launching.is_some()
    }

    /// Puts into the stream what comes after the launch, if that was made as planned. The sample has
    /// `taken` so much of the host's time until now.
    pub(super) fn depart(mut self, monitor: &'static Monitor, launched: bool, taken: Duration) {
        let (stream, [_, end, fetched], began) = (self.lane.stream, self.events, Instant::now());
        let fetch = |(_, slot): &(_, ResultSlot)| slot.fetch(stream).and_then(|()| fetched.record(stream)).is_ok();
        let measured = launched && end.record(stream).is_ok() && self.twin.as_ref().is_none_or(fetch);
        if launched && !measured {
            self.check_for_fault(monitor);
        }
        if let Some(region) = monitor.region().filter(|_| measured) {
            let kind = self.twin.as_ref().map(|(twin, _)| twin.kind);
            let (measure, on_gpu) = kind.map_or((Measure::Time, EVENTS_COST), |kind| (measure_of(kind), TWIN_COST));
            let fixed_cost = (taken + began.elapsed()).as_secs_f64() + on_gpu;
            if self.ticket.pick.is_some() {
                lock(&self.ticket.shape.history).note_start(measure, kind.is_some(), fixed_cost);
            }
            monitor.budget.settle(region, on_gpu, 0.0);
            // The host may be far ahead of the GPU, and must not spend the same credit again meanwhile.
            monitor.budget.account().set_aside(if measure == Measure::Counts { self.expected_slowness() } else { 0.0 });
        }
        let context = Arc::clone(&self.lane.context);
        let mut flights = lock(&context.flights);
        if measured {
            IN_THE_AIR.fetch_add(1, Relaxed);
            flights.airborne.push_back(self);
        } else {
            // The GPU may yet write the slot.
            self.twin = None;
            flights.release(self);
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

    fn last_event(&self) -> Event {
        self.events[1 + usize::from(self.twin.is_some())]
    }

    fn record(&self, monitor: &'static Monitor) -> Option<()> {
        let elapsed = self.events[0].nanos_until(self.events[1]).ok()?;
        let twin = match &self.twin {
            Some((twin, slot)) => Some((&**twin, slot.read(self.last_event())?)),
            None => None,
        };
        self.ticket.land(monitor, &self.lane.context, &self.kernel, elapsed, twin);
        Some(())
    }
}

/// Reads the results that have arrived, and says whether any had.
pub fn collect(monitor: &'static Monitor, context: &Context) -> bool {
    let Some(_alive) = monitor.contexts.keep_alive() else { return false };
    let mut flights = lock(&context.flights);
    if flights.is_empty() || !context.is_alive() {
        return false;
    }
    // A stream finishes its launches in order, so one that is not done answers for the rest.
    let (mut busy, mut index, before) = (Vec::new(), 0, flights.len());
    while let Some(flight) = flights.airborne.get(index) {
        let lane = Arc::as_ptr(&flight.lane);
        match if busy.contains(&lane) { Ok(false) } else { flight.last_event().is_done() } {
            Ok(false) => {
                busy.extend((!busy.contains(&lane)).then_some(lane));
                index += 1;
            }
            Ok(true) => {
                let Some(flight) = flights.airborne.remove(index) else { break };
                IN_THE_AIR.fetch_sub(1, Relaxed);
                if flight.record(monitor).is_none() {
                    flight.ticket.forfeit(monitor);
                }
                flights.release(flight);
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
    flights.len() < before
}
