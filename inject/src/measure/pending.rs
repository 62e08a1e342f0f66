//! A sampled launch, from its start until the host has seen it end.
//!
//! A sample adds only events, a fill and copies of `__constant__` data to the launch's stream, and never waits for it.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use warpmeter_sass::results::{self, Reports, combined};

use super::fetch::Fetch;
use super::graph::{GraphStats, PendingGraphs};
use super::method::{Method, measure_of};
use super::recorder::{SampleInfo, Span};
use super::timing::{self, BUSY_BIAS, EVENTS_COST, IDLE_BIAS, MAX_CALLS_COST, cost_of_calls};
use super::{Candidate, Collector, Recorder, StreamState};
use crate::budget::Budget;
use crate::driver::{Current, Event, Function, RelaxedCapture, ResultSlot};
use crate::policy::Measure;
use crate::sys::lock;
use crate::twins::{KernelTwins, Twin};

/// The most sampled launches that a context has in its streams, unless one graph has more.
const MAX_PENDING: usize = 256;
/// A launch call that takes longer was waiting for the kernel, as with CUDA_LAUNCH_BLOCKING.
const MAX_LAUNCH_CALL: Duration = Duration::from_micros(40);
/// The seconds that a stream spends on a twin's events and on clearing its results.
const TWIN_COST: f64 = 7e-6;
/// The seconds that a thread of the program's spends on finding a sample's end, and on fetching a twin's results.
const COLLECTING_COST: f64 = 4e-6;
const FETCHING_COST: f64 = 10e-6;

/// The call that the program is making. The methods that make it say whether the driver accepted it.
pub trait Submit {
    fn original(&self) -> bool;

    /// The addresses of its list of parameters and of its `extra` list.
    fn arguments(&self) -> [usize; 2];

    /// Launches `twin` in the original's place, with `results` as its last argument.
    fn twin(&self, twin: &Twin, results: [u64; 2]) -> bool;
}

pub struct PendingSample {
    pub(super) stream: Arc<StreamState>,
    twins: Arc<KernelTwins>,
    info: SampleInfo,
    /// The events before the launch and after it.
    start: Event,
    pub(super) end: Event,
    twin: Option<Arc<Twin>>,
    blocks: Option<combined::Choice>,
    /// It stays with a sample whose twin did not run, since the stream may have yet to clear it.
    slot: Option<ResultSlot>,
    /// False if the sample is kept only for its slot.
    is_measured: bool,
}

/// Those of one context.
#[derive(Default)]
pub struct PendingSamples {
    pub(super) kernels: VecDeque<PendingSample>,
    pub(super) graphs: PendingGraphs,
}

impl PendingSamples {
    pub fn len(&self) -> usize {
        self.kernels.len() + self.graphs.len()
    }

    /// Forgets them all, without a call of the driver.
    pub fn discard_all(&mut self, budget: &Budget) {
        for sample in self.kernels.drain(..) {
            if sample.is_measured {
                sample.info.discard(budget);
            }
            sample.stream.note_sample_ended();
        }
        self.graphs.discard_all();
    }

    /// The symbols of the kernels whose twins may be running.
    pub fn twin_symbols(&self) -> Vec<Arc<str>> {
        self.kernels.iter().filter(|it| it.twin.is_some()).map(|it| Arc::clone(&it.twins.kernel.symbol)).collect()
    }

    pub fn has_room(&self, launches: usize) -> bool {
        // With nothing pending, waiting would free nothing.
        self.kernels.is_empty() || self.kernels.len() + launches <= MAX_PENDING.max(2 * launches)
    }

    pub fn holds_slots(&self) -> bool {
        self.kernels.iter().any(|sample| sample.slot.is_some())
    }
}

impl PendingSample {
    /// Takes events, and a slot for a twin. To give those back, the sample must be launched or [finished](Self::finish).
    pub fn new(collector: &Collector<'_>, candidate: Candidate<'_>, method: Method, current: &Current) -> Option<Self> {
        let Candidate { stream, kernel, shape, launch } = candidate;
        let Method { twin, selection, cost, blocks } = method;
        let context = &stream.context;
        collector.quiesce.stock_events(&context.events, 2, current);
        let [start, end] = context.events.take_pair()?;
        let slot = if twin.is_some() { collector.take_slot(context) } else { None };
        if twin.is_some() && slot.is_none() {
            context.events.give_back([start, end]);
            return None;
        }
        let info = SampleInfo {
            shape: Arc::clone(shape),
            size: launch.size,
            selection,
            cost,
            reports: timing::reports(&launch.size, context.gpu()),
            span: Span::Kernel { bias: BUSY_BIAS },
        };
        let (stream, twins) = (Arc::clone(stream), Arc::clone(&kernel.twins));
        Some(Self { stream, twins, info, start, end, twin, blocks, slot, is_measured: false })
    }

    /// For a node of a graph. The graph's own time corrects that of its nodes, so their twins time no fence.
    pub fn without_fence(mut self) -> Self {
        if self.info.reports == Reports::AllWithFence {
            self.info.reports = Reports::All;
        }
        self
    }

    /// Its slot is never used again, since something may go on writing it.
    pub fn leak_slot(&mut self) {
        self.slot = None;
    }

    /// The seconds that its counting twin is expected to add.
    pub fn expected_cost(&self) -> f64 {
        self.info.cost.seconds
    }

    /// Says that its events time a whole graph, all of whose twins are expected to add `total_cost`.
    pub fn set_graph(&mut self, stats: &Arc<GraphStats>, total_cost: f64) {
        let cost_share = if total_cost > 0.0 { self.expected_cost() / total_cost } else { 0.0 };
        self.info.span = Span::Graph { stats: Arc::clone(stats), cost_share };
    }

    /// Puts into the stream what comes before a twin, and gives the twin's function and its last argument.
    pub fn begin_twin(&self) -> Option<(Function, [u64; 2])> {
        let (stream, twin, slot) = (self.stream.handle, self.twin.as_ref()?, self.slot.as_ref()?);
        slot.clear(stream).ok()?;
        for constant in &twin.constants {
            stream.copy(constant.in_twin, constant.in_original, constant.bytes).ok()?;
        }
        self.start.record(stream).ok()?;
        let argument = match (self.blocks, self.info.cost.partial) {
            (Some(blocks), _) => blocks.argument(slot.device),
            (_, Some(share)) => results::partial_argument(slot.device, share, RandomState::new().hash_one(()) as u32),
            _ => results::argument(slot.device, self.info.reports),
        };
        Some((twin.function, argument))
    }

    /// Launches the twin or, failing that, the original, and says whether the driver accepted one. `count` runs once it
    /// has, before any result can be read.
    pub fn launch(mut self, collector: &Collector<'_>, call: &dyn Submit, count: impl FnOnce()) -> bool {
        let (stream, began, _relaxed) = (self.stream.handle, Instant::now(), RelaxedCapture::new());
        let (Recorder { region, budget, .. }, was_idle) = (collector.recorder, stream.is_idle() == Ok(true));
        // Gives the time that the driver took to accept a launch.
        let timed = |launch: &dyn Fn() -> bool| {
            let started = Instant::now();
            if launch() { Some(started.elapsed()) } else { None }
        };

        let mut call_time = None;
        if let Some(twin) = &self.twin
            && let Some((_, argument)) = self.begin_twin()
        {
            call_time = timed(&|| call.twin(twin, argument));
            if call_time.is_none() {
                self.check_for_fault(collector);
            }
        }
        let mut has_start = call_time.is_some();
        if call_time.is_none() {
            has_start = self.start.record(stream).is_ok();
            call_time = timed(&|| call.original());
            if let (Some(twin), Some(_)) = (self.twin.take(), call_time) {
                self.twins.decline(region, |key| key.kind == twin.kind, "the driver refused to launch its twin");
            }
        }
        if let Some(call_time) = call_time {
            count();
            if was_idle {
                self.info.span = Span::Kernel { bias: IDLE_BIAS + call_time.min(MAX_LAUNCH_CALL) };
            }
        }

        let own_time = || cost_of_calls(began.elapsed().saturating_sub(call_time.unwrap_or_default()), 1, was_idle);
        self.finish(collector, has_start && call_time.is_some(), own_time());
        budget.spend(region, own_time());
        call_time.is_some()
    }

    /// Records the closing event, and queues the sample for the [`Collector`]. `was_launched` says that the launch was
    /// made as planned, and `host_time` is what the sample has taken of the program's thread until now.
    pub fn finish(mut self, collector: &Collector<'_>, was_launched: bool, host_time: Duration) {
        let (Recorder { region, budget, .. }, began) = (collector.recorder, Instant::now());
        let stream = Arc::clone(&self.stream);
        if self.end.record(stream.handle).is_err() {
            // A stream that takes no event has faulted, and the slot ends with its context.
            if was_launched {
                self.check_for_fault(collector);
            }
            return stream.context.events.give_back([self.start, self.end]);
        }
        if was_launched {
            let (measure, gpu_cost, later_cost) = match &self.twin {
                Some(twin) => (measure_of(twin.kind), TWIN_COST, COLLECTING_COST + FETCHING_COST),
                None => (Measure::Time, EVENTS_COST, COLLECTING_COST),
            };
            let fixed_cost = (host_time + began.elapsed().min(MAX_CALLS_COST)).as_secs_f64() + gpu_cost + later_cost;
            if self.info.selection.is_some() {
                self.info.shape.history().note_start(measure, self.twin.is_some(), fixed_cost);
            }
            budget.settle(region, gpu_cost, 0.0);
            if measure == Measure::Counts {
                // The host may be far ahead of the GPU, and must not spend the same credit again meanwhile.
                budget.bucket().prepay(self.expected_cost());
            }
        } else {
            self.twin = None;
        }
        self.is_measured = was_launched;
        stream.note_sample_begun();
        lock(&stream.context.pending).kernels.push_back(self);
    }

    /// A twin can fault before the calls that follow it, or within its launch if that waits.
    fn check_for_fault(&self, collector: &Collector<'_>) {
        if self.twin.is_some()
            && let Err(status) = self.stream.handle.is_idle()
            && status.is_fault()
        {
            let mut symbols = vec![Arc::clone(&self.twins.kernel.symbol)];
            symbols.extend(lock(&self.stream.context.pending).twin_symbols());
            collector.faults.report(&collector.recorder.budget.settings, status, &symbols);
        }
    }

    /// Its closing event has passed. Records the time between its events, or starts to fetch its twin's results.
    pub fn complete(self, recorder: &Recorder<'_>) {
        let Self { stream, twins, info, start, end, twin, slot, is_measured, .. } = self;
        let (owner, elapsed) = (stream.context.owner(), if is_measured { start.nanos_until(end).ok() } else { None });
        stream.context.events.give_back([start, end]);
        let current = if twin.is_some() { owner.context.handle.enter().ok() } else { None };
        match (elapsed, twin, slot) {
            (Some(elapsed), Some(twin), Some(slot)) if current.is_some() => {
                let fetch = Fetch { twins, info, twin, slot, elapsed, was_awaited: false };
                lock(&owner.fetches).begin(&owner.twins.slots, recorder.budget, fetch);
            }
            (elapsed, twin, slot) => {
                match elapsed {
                    Some(elapsed) if twin.is_none() => recorder.record_events(owner, &info, elapsed),
                    _ if is_measured => info.discard(recorder.budget),
                    _ => {}
                }
                if let Some(slot) = slot {
                    owner.twins.slots.give_back(slot);
                }
            }
        }
    }
}
