//! Makes some nodes of an executable run twins for one launch.
//!
//! They are changed back as soon as the launch call has returned. A launch keeps the parameters that it was made with.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::GraphStats;
use super::nodes::SwappableNode;
use crate::driver::{Current, GraphExec};
use crate::measure::method::Method;
use crate::measure::pending::PendingSample;
use crate::measure::timing::cost_of_calls;
use crate::measure::{Candidate, Collector, Recorder, StreamState};

pub struct Swap<'a> {
    exec: GraphExec,
    nodes: Vec<(&'a SwappableNode, PendingSample)>,
    /// What changing one node cost.
    cost_of_each: Duration,
    was_stream_idle: bool,
}

impl<'a> Swap<'a> {
    pub fn new(
        collector: &Collector<'_>,
        stream: &Arc<StreamState>,
        exec: GraphExec,
        chosen: Vec<(&'a SwappableNode, Method)>,
        was_stream_idle: bool,
        current: &Current,
    ) -> Self {
        let (mut nodes, started) = (Vec::new(), Instant::now());
        for (node, method) in chosen {
            let launch = &node.as_launch(stream.handle);
            let candidate = Candidate { stream, kernel: &node.kernel, shape: &node.shape, launch };
            let Some(sample) = PendingSample::new(collector, candidate, method, current) else { continue };
            let (sample, _inside) = (sample.without_fence(), collector.quiesce.gate.enter());
            match sample.begin_twin().map(|twin| exec.set_kernel(node.handle, &node.saved, Some(twin))) {
                Some(Ok(())) => nodes.push((node, sample)),
                _ => {
                    let reason = "the driver does not let its node in a CUDA graph be changed";
                    node.exclude_because(collector.recorder.region, reason);
                    sample.finish(collector, false, Duration::ZERO);
                }
            }
        }
        let cost_of_each = cost_of_calls(started.elapsed() / nodes.len().max(1) as u32, 1, was_stream_idle);
        Self { exec, nodes, cost_of_each, was_stream_idle }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Gives the nodes their own kernels again, and queues their samples.
    pub fn undo(self, collector: &Collector<'_>, stats: &Arc<GraphStats>, was_launched: bool) {
        let (Recorder { region, budget, .. }, started, samples) =
            (collector.recorder, Instant::now(), self.nodes.len());
        let total_cost: f64 = self.nodes.iter().map(|(_, sample)| sample.expected_cost()).sum();
        for (node, mut sample) in self.nodes {
            let restoring = Instant::now();
            let is_restored = self.exec.set_kernel(node.handle, &node.saved, None).is_ok();
            if !is_restored {
                // The node keeps a twin that still computes the same, and that goes on writing its results.
                node.exclude();
                sample.leak_slot();
            }
            sample.set_graph(stats, total_cost);
            sample.finish(collector, was_launched && is_restored, self.cost_of_each + restoring.elapsed());
        }
        budget.spend(region, cost_of_calls(started.elapsed(), samples, self.was_stream_idle));
    }
}
