//! Times a graph as a whole, between two events, and shares that time among the kernels that no twin can time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use warpmeter_proto::{Origin, ShapeId};

use super::contents::NodeGroup;
use super::{GraphContents, GraphStats};
use crate::budget::{self, Budget};
use crate::config::log;
use crate::driver::{Current, Event};
use crate::measure::timing::{BUSY_BIAS, EVENTS_COST, cost_of_calls};
use crate::measure::{Recorder, Shape, StreamState};
use crate::policy::{GroupTime, Measure, Selection, TimeSplit};
use crate::registry::Gpu;
use crate::shm::Region;
use crate::sys::lock;

/// The most timed graphs that a context has unread.
const MAX_PENDING: usize = 64;
/// What the events read on top of a graph's time when the stream was idle.
const IDLE_BIAS: Duration = Duration::from_micros(6);
/// The seconds that a small copy or fill takes.
const SMALL_TRANSFER_TIME: f64 = 1.5e-6;

/// The row for the kernels that a graph hides from the host.
const HIDDEN: &str = "(kernels that CUDA graphs choose on the GPU)";
const WHY_HIDDEN: &str = "conditional and device-launched parts cannot be seen, so their graph is timed as a whole";
const GUESSED: &str = "it is NVIDIA's, or its CUDA graph cannot be changed safely; that graph is timed as a whole, and it gets an even share";

/// The shape that stands for a graph's hidden kernels. Its launches are those of the graphs.
pub fn hidden_shape(region: &Region, gpu: &Gpu, stats: &GraphStats) -> Option<ShapeId> {
    *stats.hidden_shape.get_or_init(|| {
        let kernel = region.kernel(gpu.id, HIDDEN, Origin::Graph)?;
        region.set_reason(kernel, WHY_HIDDEN);
        let shape = warpmeter_proto::Shape { kernel, blocks: 0, threads: 0, ..warpmeter_proto::Shape::default() };
        region.shape(0, &shape)
    })
}

/// One timed launch.
pub struct PendingGraph {
    stream: Arc<StreamState>,
    contents: Arc<GraphContents>,
    /// `None` under `--exact`.
    selection: Option<Selection>,
    start: Event,
    end: Event,
    bias: Duration,
}

/// Those of one context.
#[derive(Default)]
pub struct PendingGraphs(VecDeque<PendingGraph>);

impl PendingGraph {
    /// Call it just before the launch.
    pub fn start(
        stream: &Arc<StreamState>,
        contents: &Arc<GraphContents>,
        selection: Option<Selection>,
        was_stream_idle: bool,
        _: &Current,
    ) -> Option<Self> {
        if lock(&stream.context.pending).graphs.len() >= MAX_PENDING {
            return None;
        }
        let [start, end] = stream.context.events.take_pair()?;
        start.record(stream.handle).ok()?;
        let bias = if was_stream_idle { IDLE_BIAS } else { BUSY_BIAS };
        Some(Self { stream: Arc::clone(stream), contents: Arc::clone(contents), selection, start, end, bias })
    }

    /// Call it just after the launch.
    pub fn finish(self, budget: &Budget, region: &Region, was_launched: bool) {
        let (stream, started) = (Arc::clone(&self.stream), Instant::now());
        let has_end = was_launched && self.end.record(stream.handle).is_ok();
        if has_end {
            stream.note_sample_begun();
            lock(&stream.context.pending).graphs.0.push_back(self);
        } else {
            stream.context.events.give_back([self.start, self.end]);
        }
        budget.spend(region, cost_of_calls(started.elapsed(), 1, false) + Duration::from_secs_f64(EVENTS_COST));
    }

    /// Whether twins can time the nodes of a group.
    fn can_have_twin(&self, group: &NodeGroup) -> bool {
        let is_usable = group.swappable.as_ref().is_some_and(|node| node.is_usable_in(&self.stream.context));
        is_usable && group.shape.history().can_have_twin(Measure::Time)
    }

    fn time_of(&self, group: &NodeGroup) -> GroupTime {
        let known = |shape: &Shape| shape.history().time();
        GroupTime {
            nodes: group.nodes as f64,
            time: known(&group.shape).or_else(|| known(group.shape.first_launch.as_ref()?)),
            is_from_twin: self.can_have_twin(group) && group.shape.history().taken(Measure::Time) > 0,
        }
    }

    fn record(&self, recorder: &Recorder<'_>) {
        let Ok(elapsed) = self.start.nanos_until(self.end).map(Duration::from_nanos) else { return };
        let (contents, whole) = (&self.contents, elapsed.saturating_sub(self.bias).as_secs_f64());
        contents.stats.nanos.store((whole * 1e9) as u64, Relaxed);
        if let Some(selection) = self.selection {
            recorder.budget.bucket().note_work(budget::now(), whole * selection.weight);
        }

        let mut times = Vec::from_iter(contents.groups.iter().map(|group| self.time_of(group)));
        let unseen_nodes = contents.unlisted + u64::from(contents.is_opaque);
        times.push(GroupTime { nodes: unseen_nodes as f64, time: None, is_from_twin: false });
        let kernels_time = whole - contents.small_transfers as f64 * SMALL_TRANSFER_TIME;
        let split = TimeSplit::new(kernels_time, contents.bounds, &times);
        log!("events read {elapsed:?} for a graph: {split:?}");
        contents.stats.note_correction(split.twin_factor);

        let groups = || contents.groups.iter().zip(&times);
        let is_ambiguous = times.iter().filter(|it| it.time.is_none() && it.nodes > 0.0).count() > 1;
        let awaits_twin = groups().any(|(group, time)| time.time.is_none() && self.can_have_twin(group));
        for (group, time) in groups().filter(|(_, time)| !time.is_from_twin) {
            let is_guess = is_ambiguous && time.time.is_none();
            // No guess is recorded if a twin will soon know better, or beside hidden kernels, which may take any time.
            if is_guess && (awaits_twin || contents.is_opaque) {
                continue;
            }
            self.record_group(recorder, group, split.time_of(time));
            if is_guess {
                recorder.region.set_reason(group.shape.kernel.id, GUESSED);
            }
        }
        if contents.is_opaque
            && let Some(hidden) = hidden_shape(recorder.region, self.stream.context.gpu(), &contents.stats)
        {
            let unknown = times.iter().filter(|it| it.time.is_none());
            let nanos = unknown.map(|it| split.time_of(it) * it.nodes * 1e9).sum::<f64>() as u64;
            recorder.add_time(hidden, self.selection, nanos, None);
        }
    }

    /// Each node of the group took so many `seconds`.
    fn record_group(&self, recorder: &Recorder<'_>, group: &NodeGroup, seconds: f64) {
        let nanos = (seconds * 1e9) as u64;
        if let Some(selection) = self.selection {
            let selection = Selection { weight: selection.weight * group.nodes as f64, ..selection };
            return recorder.add_time(group.shape.id, Some(selection), nanos, None);
        }
        for _ in 0..group.nodes {
            recorder.add_time(group.shape.id, None, nanos, None);
        }
    }
}

impl PendingGraphs {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn discard_all(&mut self) {
        for graph in self.0.drain(..) {
            graph.stream.note_sample_ended();
        }
    }

    /// Records those that have ended.
    pub fn collect(&mut self, recorder: &Recorder<'_>) {
        // A stream finishes its launches in order, so one that is not done answers for the rest.
        let mut busy_streams = Vec::new();
        self.0.retain(|graph| {
            let stream = Arc::as_ptr(&graph.stream);
            let is_done = if busy_streams.contains(&stream) { Ok(false) } else { graph.end.is_done() };
            if is_done == Ok(false) {
                busy_streams.push(stream);
                return true;
            }
            if is_done.is_ok() {
                graph.record(recorder);
            }
            graph.stream.note_sample_ended();
            graph.stream.context.events.give_back([graph.start, graph.end]);
            false
        });
    }
}
