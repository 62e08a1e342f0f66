//! Launches a graph: the program's own executable, or its shadow with some nodes swapped for twins.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::GraphContents;
use super::nodes::SwappableNode;
use super::order::LaunchOrder;
use super::select::{GraphRequests, NodeRequests, Selector};
use super::swap::Swap;
use super::timing::{self, PendingGraph};
use crate::driver::{Current, GraphExec, RelaxedCapture};
use crate::measure::method::{Chooser, Method};
use crate::measure::request::SampleRequest;
use crate::measure::timing::cost_of_calls;
use crate::measure::{Candidate, Collector, Permits, StreamState};
use crate::policy::{CounterRng, Draw, MAX_SAMPLE_COST};
use crate::quiesce::Quiesce;
use crate::sys::lock;
use crate::twins::shadow::{ShadowGuard, ShadowLookup};
use crate::twins::{Loader, TwinFinder};

/// The most nodes that one sampled launch measures.
const MAX_SAMPLED_NODES: usize = 16;
/// The most nodes that `--exact` measures. Each takes 64 KiB on the GPU and on the host.
const MAX_EXACT_NODES: usize = 8192;
/// While a process starts, a launch goes on waiting for twins this long, so that a short job has figures.
const START_TIMEOUT: Duration = Duration::from_millis(10);

type Chosen<'a> = Vec<(&'a SwappableNode, Method)>;

/// The draw for the process's next launch of any graph. One sequence serves all, since some programs make a new graph
/// for each launch.
pub fn next_draw() -> Draw {
    static LAUNCHES: AtomicU64 = AtomicU64::new(0);
    CounterRng::COMMON.draw(LAUNCHES.fetch_add(1, Relaxed))
}

/// An upload keeps its place among a graph's launches. `call` is the program's, and says whether the driver accepted it.
pub fn upload(quiesce: &Quiesce, stream: &Arc<StreamState>, contents: &GraphContents, call: impl Fn() -> bool) {
    let mut order = lock(&contents.stats.order);
    order.before_launch(&quiesce.gate, stream);
    let is_accepted = quiesce.submit(&stream.drain, false, call);
    if is_accepted {
        order.after_launch(&quiesce.gate, stream, false);
    }
}

/// One launch of a graph.
#[derive(Clone, Copy)]
pub struct GraphLaunch<'a> {
    pub finder: TwinFinder<'a>,
    pub collector: Collector<'a>,
    pub permits: &'a Permits,
    pub stream: &'a Arc<StreamState>,
    pub exec: GraphExec,
    pub contents: &'a Arc<GraphContents>,
    /// Makes the program's call, and says whether the driver accepted it.
    pub call: &'a dyn Fn() -> bool,
    /// Makes the program's call succeed without reaching the driver, since a shadow's launch has taken its place.
    pub fulfil: &'a dyn Fn(),
}

impl<'a> GraphLaunch<'a> {
    /// Launches it, measured or not. `is_only_stream` says that the thread has lately used no other.
    pub fn run(&self, draw: Draw, is_only_stream: bool) {
        let (loader, stats) = (self.finder.loader, &self.contents.stats);
        let Loader { config, region, budget, schedule, .. } = loader;
        let is_protected = stats.autotuning.is_protected(stats.launches.load(Relaxed));
        if !is_protected {
            loader.before_launch(&self.stream.drain, false, is_only_stream);
        }

        let mut order = lock(&stats.order);
        let is_in_order = order.before_launch(&loader.quiesce.gate, self.stream);
        let selector = Selector { config, region, budget, schedule };
        let requests = selector.select(self.contents, draw, is_protected);
        let is_wanted = !requests.nodes.is_empty() || requests.whole.is_some();
        if is_wanted && let Some(current) = self.stream.enter() {
            self.measure(requests, &mut order, is_in_order, &current);
        } else {
            self.submit(&mut order, None);
        }
        drop(order);
        selector.renew_plans(self.contents);
    }

    /// `is_in_order` says that the stream waits for all of the graph's earlier launches, as a shadow's must.
    fn measure(&self, requests: GraphRequests<'a>, order: &mut LaunchOrder, is_in_order: bool, current: &Current) {
        let (Self { collector, stream, contents, .. }, Loader { region, budget, .. }) = (self, self.finder.loader);
        let (started, _relaxed, permit) = (Instant::now(), RelaxedCapture::new(), self.permits.take());
        collector.collect(&stream.context);
        // Two time the whole graph, and one keeps its launches in order.
        collector.quiesce.stock_events(&stream.context.events, 3, current);
        let mut chosen = if permit.is_some() { self.choose(requests.nodes, current) } else { Vec::new() };
        let shadow = if !chosen.is_empty() && is_in_order { self.shadow(order, &chosen) } else { None };
        if shadow.is_none() && contents.shadow.is_some() {
            chosen.clear();
        }
        budget.spend(region, started.elapsed());

        let (was_idle, started, samples) = (stream.handle.is_idle() == Ok(true), Instant::now(), chosen.len() + 1);
        let shadow_exec = shadow.as_ref().map(|shadow| shadow.exec);
        let swap = Swap::new(collector, stream, shadow_exec.unwrap_or(self.exec), chosen, was_idle, current);
        // Recording an event blocks in a full stream as a launch does, and so is done inside the gate too.
        let whole = match requests.whole {
            Some(whole) if swap.is_empty() => {
                let _inside = collector.quiesce.gate.enter();
                PendingGraph::start(stream, contents, whole.selection, was_idle, current)
            }
            _ => None,
        };
        budget.spend(region, cost_of_calls(started.elapsed(), samples, was_idle));

        let was_launched = self.submit(order, if swap.is_empty() { None } else { shadow_exec });
        let _inside = collector.quiesce.gate.enter();
        if let Some(whole) = whole {
            whole.finish(budget, region, was_launched);
        }
        swap.undo(collector, &contents.stats, was_launched);
    }

    /// Launches the `shadow` or, without one or failing that, the program's executable. Says whether the driver accepted
    /// the one that was meant.
    fn submit(&self, order: &mut LaunchOrder, shadow: Option<GraphExec>) -> bool {
        let (Self { stream, contents, .. }, Loader { region, quiesce, .. }) = (self, self.finder.loader);
        let may_wait = contents.may_wait();
        let was_shadow = match shadow {
            Some(shadow) => quiesce.submit(&stream.drain, may_wait, || shadow.launch(stream.handle).is_ok()),
            None => false,
        };
        if was_shadow {
            (self.fulfil)();
        } else {
            let is_accepted = quiesce.submit(&stream.drain, may_wait, self.call);
            if !is_accepted {
                return false;
            }
        }
        order.after_launch(&quiesce.gate, stream, was_shadow);
        contents.count(region);
        if contents.is_opaque
            && let Some(hidden) = timing::hidden_shape(region, stream.context.gpu(), &contents.stats)
        {
            region.counter.add(hidden, 1);
        }
        was_shadow == shadow.is_some()
    }

    /// The twins of those nodes that can have them now.
    fn choose(&self, requests: NodeRequests<'a>, current: &Current) -> Chosen<'a> {
        let (loader, context, started) = (self.finder.loader, &self.stream.context, Instant::now());
        let max_nodes = if loader.config.is_exact() { MAX_EXACT_NODES } else { MAX_SAMPLED_NODES };
        let (mut chosen, mut cost) = (Vec::new(), 0.0);
        for (node, request) in requests.into_iter().filter(|(node, _)| node.is_usable_in(context)) {
            let request = match request {
                SampleRequest::Selected(it) if loader.budget.is_starting() && started.elapsed() < START_TIMEOUT => {
                    SampleRequest::SelectedAndAwaited(it)
                }
                other => other,
            };
            let Some(method) = self.choose_twin(node, request, current) else { continue };
            cost += method.cost.seconds;
            if cost > MAX_SAMPLE_COST {
                break;
            }
            chosen.push((node, method));
            if chosen.len() == max_nodes {
                break;
            }
        }

        if loader.config.is_exact() {
            let lacks_slots = context.twins.slots.request(chosen.len());
            if lacks_slots {
                loader.wait_and_load(|| self.collector.collect_all());
            }
            self.collector.await_room(context, chosen.len());
        }
        chosen
    }

    fn choose_twin(&self, node: &SwappableNode, request: SampleRequest, current: &Current) -> Option<Method> {
        let (Self { finder, collector, stream, .. }, launch) = (*self, &node.as_launch(self.stream.handle));
        let candidate = Candidate { stream, kernel: &node.kernel, shape: &node.shape, launch };
        let method = Chooser { finder, collector, candidate, may_run_twin: true, current }.choose(request)?;
        // Events cannot time one node, so a method without a twin is of no use.
        let (twin, module) = (method.twin.as_ref()?, node.kernel.kernel.module.as_ref()?);
        // A twin's constants are copied before the graph starts. Any node that has their address may write them.
        if !node.placement.is_root && twin.constants.iter().any(|constant| module.is_exposed(&constant.name)) {
            let reason = "it reads __constant__ data, which an earlier node of its CUDA graph may write";
            node.exclude_because(finder.loader.region, reason);
            return None;
        }
        Some(method)
    }

    /// The graph's shadow, if that can be launched now.
    fn shadow(&self, order: &mut LaunchOrder, chosen: &Chosen<'_>) -> Option<ShadowGuard<'a>> {
        let (shadow, loader) = (self.contents.shadow.as_ref()?, &self.finder.loader);
        order.event_for(self.stream)?;
        match shadow.find(loader, &self.stream.context.twins, || self.collector.collect_all()) {
            ShadowLookup::Ready(shadow) => return Some(shadow),
            ShadowLookup::Refused => {
                for (node, _) in chosen {
                    node.exclude_because(loader.region, "the driver does not instantiate its CUDA graph twice");
                }
            }
            ShadowLookup::Pending => {}
        }
        None
    }
}
