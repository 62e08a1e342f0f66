//! Measures kernels inside a graph: for one launch, some of its nodes run twins.
//!
//! The nodes are changed in the executable graph and changed back at once. A launch that has been
//! made keeps the parameters that it was made with.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use warpmeter_proto::ShapeId;
use warpmeter_sass::Kind;

use super::choice::{self, Wish};
use super::flights::{self, Flight};
use super::twins::Urgency;
use super::whole::{self, Watch};
use super::{Target, bars, budget, dock};
use crate::cuda::{Current, GraphExec, Relaxed as RelaxedCapture};
use crate::launch::{self, Launch};
use crate::lock;
use crate::monitor::Monitor;
use crate::region::Region;
use crate::registry::{Contents, Lane, Site};
use crate::sampler::{Dice, MOST_COST, REVIEW, Throw, Turn, Want, pick_whole};

/// The most nodes that one sampled launch measures.
const MEASURED: usize = 16;
/// The most nodes that `--exact` measures. Each takes 64 KiB on the GPU and on the host.
const MOST_EXACT: usize = 8192;

/// What is known of an executable graph's launches, whatever updates it has had.
#[derive(Default)]
pub struct Pace {
    launches: AtomicU64,
    /// The number of the interval in which its shapes were last reviewed.
    reviewed: AtomicU64,
    /// What the latest launch took that was timed as a whole, and the latest with timing twins, or 0.
    pub(super) nanos: AtomicU64,
    pub(super) twinned_nanos: AtomicU64,
    /// By what share the whole graph's time says that its twins read low.
    shortfall: Mutex<f64>,
    pub(super) hidden: OnceLock<Option<ShapeId>>,
}

impl Pace {
    /// What its twins' times are multiplied by.
    pub(super) fn correction(&self) -> f64 {
        1.0 + *lock(&self.shortfall)
    }

    pub(super) fn correct(&self, latest: f64) {
        const MEMORY: f64 = 4.0;
        let mut shortfall = lock(&self.shortfall);
        *shortfall += (latest - 1.0 - *shortfall) / MEMORY;
    }

    fn seconds(&self) -> f64 {
        self.nanos.load(Relaxed) as f64 * 1e-9
    }
}

/// Launches a graph, with twins or without, and says whether the driver accepted it.
pub fn launch(
    monitor: &'static Monitor,
    lane: &Arc<Lane>,
    exec: GraphExec,
    contents: &Arc<Contents>,
    call: impl Fn() -> bool,
) -> bool {
    /// Graphs that are made anew for each launch still have their turns.
    static LAUNCHES: AtomicU64 = AtomicU64::new(0);
    let Some(region) = monitor.region() else { return call() };
    let count = || {
        contents.count(region);
        let hidden = contents.opaque.then(|| whole::hidden(region, &lane.context.gpu, &contents.pace)).flatten();
        hidden.inspect(|shape| region.counter.add(*shape, 1));
    };
    let submit = || launch::submit(monitor, lane, true, &call).then(count);
    let (launches, now) = (contents.pace.launches.fetch_add(1, Relaxed) + 1, budget::now());
    let throw = Dice::COMMON.throw(LAUNCHES.fetch_add(1, Relaxed));
    let (mut wishes, whole) = match monitor.exact {
        Some(_) if !monitor.budget.is_enabled() => (Vec::new(), None),
        Some(exact) => (contents.sites.iter().flatten().map(|it| (&**it, Wish::Exact(exact))).collect(), Some(None)),
        None => {
            let (share, own_throw) = (monitor.budget.account().share(), Dice::of(throw).throw(0));
            let whole = pick_whole(launches, contents.pace.seconds(), share, own_throw, now);
            let whole = whole.filter(|_| !monitor.budget.is_off());
            (pick(monitor, region, contents, launches, throw, now), whole.map(Some))
        }
    };
    let Some(current) = (!wishes.is_empty() || whole.is_some()).then(|| lane.enter_to_measure()).flatten() else {
        return submit().is_some();
    };

    let (started, _relaxed) = (Instant::now(), RelaxedCapture::new());
    // If they are too many, none is favoured.
    let first = Dice::COMMON.throw(launches).fraction() * wishes.len() as f64;
    wishes.rotate_left(first as usize);
    flights::collect(monitor, &lane.context);
    let mut swapped = prepare(monitor, region, lane, contents, wishes, &current);
    let boarding = Instant::now();
    swapped.retain_mut(|(site, flight)| {
        let is_set = flight
            .board()
            .is_some_and(|(twin, argument)| exec.set_kernel(site.handle, &site.saved, Some((twin, argument))).is_ok());
        if !is_set {
            site.give_up();
            region.set_reason(site.kernel.id, "the driver does not let its node in a CUDA graph be changed");
        }
        is_set
    });
    let each = boarding.elapsed() / swapped.len().max(1) as u32;
    let watch = whole.filter(|_| swapped.is_empty()).and_then(|pick| Watch::start(lane, contents, pick, &current));
    monitor.budget.spend(region, started.elapsed());

    let accepted = submit().is_some();
    if let Some(watch) = watch {
        watch.stop(monitor, region, accepted);
    }
    let started = Instant::now();
    let expected: f64 = swapped.iter().map(|(_, flight)| flight.expected_slowness()).sum();
    for (site, mut flight) in swapped {
        let restoring = Instant::now();
        // Should this fail, the node keeps a twin that still computes the same, and its results' memory.
        let restored = exec.set_kernel(site.handle, &site.saved, None).is_ok();
        flight.joins_graph(&contents.pace, expected);
        flight.depart(monitor, accepted && restored, each + restoring.elapsed());
    }
    monitor.budget.spend(region, started.elapsed());
    accepted
}

/// The nodes that chance picks in this launch, and that there is credit for.
fn pick<'a>(
    monitor: &Monitor,
    region: &Region,
    contents: &'a Contents,
    launches: u64,
    throw: Throw,
    now: f64,
) -> Vec<(&'a Site, Wish)> {
    let pace = &contents.pace;
    let turn = Turn::new(launches, pace.seconds(), throw, now, monitor.budget.meeting());
    let interval = (now / REVIEW) as u64;
    if contents.sites.is_empty() || pace.reviewed.swap(interval, Relaxed) == interval && !turn.is_picked() {
        return Vec::new();
    }

    let (started, measure) = (Instant::now(), throw.measure());
    let want = |sites: &Vec<Arc<Site>>| {
        let plan = choice::review(monitor, region, &sites[0].shape, now);
        let share = (!plan.early[measure as usize]).then(|| plan.odds[measure as usize].share());
        Want { nodes: sites.len(), share, cost: lock(&sites[0].shape.history).cost(measure) }
    };
    let chances = turn.share_out(&Vec::from_iter(contents.sites.iter().map(want)));
    let mut picked = Vec::new();
    for (sites, (chance, pick)) in contents.sites.iter().zip(chances).filter_map(|(sites, it)| Some((sites, it?))) {
        let dice = Dice::of((throw, sites[0].shape.dice));
        let nodes = sites.iter().zip(0..).filter(|(_, node)| dice.throw(*node).has(chance));
        picked.extend(nodes.filter_map(|(site, _)| {
            let is_affordable = choice::is_affordable(monitor, &site.shape, measure);
            if !is_affordable && lock(&site.shape.history).time().is_none() && !bars::allows(monitor, Kind::Timing) {
                let reason =
                    "a node of a CUDA graph is timed before it is counted, and `warpmeter set` turned timing off";
                region.set_reason(site.kernel.id, reason);
            }
            is_affordable.then_some((&**site, Wish::Picked(pick)))
        }));
    }
    monitor.budget.spend(region, started.elapsed());
    picked
}

/// Takes what each node needs.
fn prepare<'a>(
    monitor: &'static Monitor,
    region: &'static Region,
    lane: &Arc<Lane>,
    contents: &Contents,
    wishes: Vec<(&'a Site, Wish)>,
    current: &Current,
) -> Vec<(&'a Site, Flight)> {
    let context = &lane.context;
    let choose_twin = |(site, wish): (&'a Site, Wish)| {
        let launch = Launch {
            function: site.kernel.function,
            size: site.saved.node.size,
            stream: lane.stream,
            cooperative: site.cooperative,
        };
        let target = Target { monitor, region, lane, kernel: &site.kernel, shape: &site.shape, launch: &launch };
        // Events cannot time one node.
        let choice = choice::choose(&target, wish, current)?;
        if !choice.twin.as_ref()?.constants.is_empty() && contents.copies {
            site.give_up();
            region.set_reason(site.kernel.id, "it reads __constant__ data, which its CUDA graph may write");
            return None;
        }
        Some((site, choice))
    };
    let mut room = MOST_COST;
    let fits = |(_, choice): &(_, choice::Choice)| {
        room -= choice.cost.seconds;
        room >= 0.0
    };
    let usable = wishes.into_iter().filter(|(site, _)| site.is_usable_in(context));
    let most = if monitor.exact.is_some() { MOST_EXACT } else { MEASURED };
    let chosen: Vec<_> = usable.filter_map(choose_twin).take_while(fits).take(most).collect();

    if monitor.exact.is_some() {
        if lock(&context.flights).want_slots(chosen.len()) {
            dock::load_waiting(monitor, context, Urgency::Exact);
        }
        flights::await_room(monitor, context, chosen.len());
    }
    let flight = |(site, choice): (&'a Site, _)| {
        Some((site, Flight::new(lane, &site.kernel, &site.shape, &site.saved.node.size, choice, current)?))
    };
    chosen.into_iter().filter_map(flight).collect()
}
