//! Measures kernels inside a graph: for one launch, some of its nodes run twins.
//!
//! The nodes are changed in its [shadow](super::shadow), or failing that in the program's own
//! executable, and changed back at once. A launch keeps the parameters that it was made with.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use warpmeter_proto::ShapeId;
use warpmeter_sass::Kind;

use super::choice::{self, Choice, Wish};
use super::flights::{self, Flight};
use super::shadow::{Found, Held, Succession};
use super::stopwatch::{self, Youth};
use super::whole::{self, Watch};
use super::{Target, bars, budget, loads};
use crate::cuda::{Current, GraphExec, Relaxed as RelaxedCapture};
use crate::launch::{self, Launch};
use crate::lock;
use crate::monitor::Monitor;
use crate::region::Region;
use crate::registry::{Contents, Lane, Site};
use crate::sampler::{Dice, MOST_COST, Pick, REVIEW, Throw, Turn, Want, pick_whole};

/// The most nodes that one sampled launch measures.
const MEASURED: usize = 16;
/// The most nodes that `--exact` measures. Each takes 64 KiB on the GPU and on the host.
const MOST_EXACT: usize = 8192;
/// While a process starts, a launch goes on waiting for twins this long, so that a short job has figures.
const START_WAIT: Duration = Duration::from_millis(10);
/// The part of the reserve that timing every launch of a new graph may draw on.
const FIRST_CLAIM: f64 = 0.5;
/// A node that has been changed takes so many seconds longer from then on. In the program's own
/// executable, so few are ever changed that this adds the second share, or else one of each shape.
const SCAR: f64 = 0.4e-6;
const MOST_SCARS: f64 = 0.0025;

/// What is known of an executable graph's launches, whatever updates it has had.
#[derive(Default)]
pub struct Pace {
    launches: AtomicU64,
    youth: Youth,
    /// The number of the interval in which its shapes were last reviewed.
    reviewed: AtomicU64,
    /// What the latest launch took that was timed as a whole, and the latest with timing twins, or 0.
    pub(super) nanos: AtomicU64,
    pub(super) twinned_nanos: AtomicU64,
    /// By what share the whole graph's time says that its twins read low.
    shortfall: Mutex<f64>,
    succession: Mutex<Succession>,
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

/// One launch of a graph.
#[derive(Clone, Copy)]
struct Replay<'a> {
    monitor: &'static Monitor,
    region: &'static Region,
    lane: &'a Arc<Lane>,
    contents: &'a Arc<Contents>,
}

type Wishes<'a> = Vec<(&'a Site, Wish)>;
/// Whether it is timed as a whole, with the pick that `--exact` does without.
type Whole = Option<Option<Pick>>;

/// Launches a graph, with twins or without. `call` is the program's, and says whether the driver
/// accepted it. `fulfil` tells the program that a shadow's launch has taken its place.
/// `is_only_stream` says that the thread has lately used no other.
pub fn launch(
    monitor: &'static Monitor,
    lane: &Arc<Lane>,
    is_only_stream: bool,
    exec: GraphExec,
    call: impl Fn() -> bool,
    fulfil: impl Fn(),
) {
    /// Graphs that are made anew for each launch still have their turns.
    static LAUNCHES: AtomicU64 = AtomicU64::new(0);
    let (Some(region), contents) = (monitor.region(), &monitor.graphs.contents(exec)) else { return };
    let (replay, throw) =
        (Replay { monitor, region, lane, contents }, Dice::COMMON.throw(LAUNCHES.fetch_add(1, Relaxed)));
    monitor.counters.before_launch(monitor, &lane.context, throw, || contents.members.iter().map(|it| it.nodes).sum());

    let is_timed_by_program = contents.pace.youth.is_protected(contents.pace.launches.load(Relaxed));
    if !is_timed_by_program {
        loads::before_launch(monitor, lane, false, is_only_stream);
    }

    let mut succession = lock(&contents.pace.succession);
    let is_in_order = succession.begin(lane);
    let submit = |succession: &mut Succession, shadow: Option<GraphExec>| {
        let as_shadow = || shadow.is_some_and(|shadow| shadow.launch(lane.stream).is_ok());
        let may_wait = contents.may_wait();
        let was_shadow = shadow.is_some() && launch::submit(monitor, lane, may_wait, as_shadow);
        let accepted = was_shadow.then(&fulfil).is_some() || launch::submit(monitor, lane, may_wait, &call);
        if accepted {
            succession.end(lane, was_shadow);
            replay.count();
        }
        accepted && was_shadow == shadow.is_some()
    };
    let (wishes, whole) = replay.wishes(throw, is_timed_by_program);
    let Some(current) = (!wishes.is_empty() || whole.is_some()).then(|| lane.enter_to_measure()).flatten() else {
        submit(&mut succession, None);
        return;
    };

    let (started, _relaxed, permit) = (Instant::now(), RelaxedCapture::new(), monitor.counters.permits.take());
    flights::collect(monitor, &lane.context);
    let mut chosen = if permit.is_some() { replay.choose(wishes, &current) } else { Vec::new() };
    let shadow = (!chosen.is_empty() && is_in_order).then(|| replay.shadow(&mut succession, &chosen)).flatten();
    if shadow.is_none() && contents.shadow.is_some() {
        chosen.clear();
    }
    monitor.budget.spend(region, started.elapsed());

    let (was_idle, started, samples) = (lane.stream.is_idle() == Ok(true), Instant::now(), chosen.len() + 1);
    let shadow_exec = shadow.as_ref().map(|held| held.exec);
    let swap = Swap::new(replay, shadow_exec.unwrap_or(exec), chosen, was_idle, &current);
    let watch = whole.filter(|_| swap.nodes.is_empty());
    let watch = watch.and_then(|pick| Watch::start(lane, contents, pick, was_idle, &current));
    monitor.budget.spend(region, flights::cost_of_calls(started.elapsed(), samples, was_idle));

    let accepted = submit(&mut succession, shadow_exec.filter(|_| !swap.nodes.is_empty()));
    if let Some(watch) = watch {
        watch.stop(monitor, region, accepted);
    }
    swap.undo(replay, accepted);
}

/// The nodes of an executable that run twins in its next launch.
struct Swap<'a> {
    exec: GraphExec,
    nodes: Vec<(&'a Site, Flight)>,
    /// What changing one took.
    each: Duration,
    was_idle: bool,
}

impl<'a> Swap<'a> {
    fn new(
        replay: Replay<'_>,
        exec: GraphExec,
        chosen: Vec<(&'a Site, Choice)>,
        was_idle: bool,
        current: &Current,
    ) -> Self {
        let Replay { monitor, region, lane, .. } = replay;
        let (mut nodes, started) = (Vec::new(), Instant::now());
        for (site, choice) in chosen {
            let size = site.shape.true_size(&site.saved.node.size);
            let Some(flight) = Flight::new(monitor, lane, &site.kernel, &site.shape, &size, choice, current) else {
                continue;
            };
            let flight = flight.of_node();
            if flight.board().is_some_and(|twin| exec.set_kernel(site.handle, &site.saved, Some(twin)).is_ok()) {
                nodes.push((site, flight));
            } else {
                give_up(region, site, "the driver does not let its node in a CUDA graph be changed");
                flight.depart(monitor, false, Duration::ZERO);
            }
        }
        let each = flights::cost_of_calls(started.elapsed() / nodes.len().max(1) as u32, 1, was_idle);
        Self { exec, nodes, each, was_idle }
    }

    fn undo(self, Replay { monitor, region, contents, .. }: Replay<'_>, was_launched: bool) {
        let (started, samples) = (Instant::now(), self.nodes.len());
        let expected: f64 = self.nodes.iter().map(|(_, flight)| flight.expected_slowness()).sum();
        for (site, mut flight) in self.nodes {
            let restoring = Instant::now();
            let restored = self.exec.set_kernel(site.handle, &site.saved, None).is_ok();
            if !restored {
                // The node keeps a twin that still computes the same, and that goes on writing its results.
                site.give_up();
                flight.leak_slot();
            }
            flight.joins_graph(&contents.pace, expected);
            flight.depart(monitor, was_launched && restored, self.each + restoring.elapsed());
        }
        monitor.budget.spend(region, flights::cost_of_calls(started.elapsed(), samples, self.was_idle));
    }
}

/// An upload keeps its place among a graph's launches.
pub fn upload(lane: &Arc<Lane>, contents: &Contents, call: impl Fn() -> bool) {
    let mut succession = lock(&contents.pace.succession);
    succession.begin(lane);
    if call() {
        succession.end(lane, false);
    }
}

fn give_up(region: &Region, site: &Site, reason: &str) {
    site.give_up();
    region.set_reason(site.kernel.id, reason);
}

impl<'a> Replay<'a> {
    fn count(self) {
        let Self { region, lane, contents, .. } = self;
        contents.count(region);
        let hidden = contents.opaque.then(|| whole::hidden(region, &lane.context.gpu, &contents.pace)).flatten();
        hidden.inspect(|shape| region.counter.add(*shape, 1));
    }

    fn wishes(self, throw: Throw, is_timed_by_program: bool) -> (Wishes<'a>, Whole) {
        let Self { monitor, region, contents, .. } = self;
        let (launches, now) = (contents.pace.launches.fetch_add(1, Relaxed) + 1, budget::now());
        let (mut wishes, whole) = match monitor.exact {
            Some(_) if !monitor.budget.is_enabled() => (Vec::new(), None),
            Some(exact) => {
                (contents.sites.iter().flatten().map(|it| (&**it, Wish::Exact(exact))).collect(), Some(None))
            }
            None if is_timed_by_program && launches > 1 => (Vec::new(), None),
            // One launch is timed as a whole even so, or a graph that is always timed would have no time.
            None if is_timed_by_program && !monitor.budget.is_off() => {
                contents.sites.iter().for_each(|sites| region.set_reason(sites[0].kernel.id, stopwatch::REASON));
                (Vec::new(), Some(Some(Pick::unchosen(now))))
            }
            None => {
                let (share, own_throw) = (monitor.budget.account().share(), Dice::of(throw).throw(0));
                let whole = pick_whole(launches, contents.pace.seconds(), share, own_throw, now);
                let whole =
                    whole.filter(|pick| monitor.budget.allows(if pick.weight > 1.0 { 1.0 } else { FIRST_CLAIM }));
                (self.pick(launches, throw, now), whole.map(Some))
            }
        };
        if !wishes.is_empty() {
            contents.pace.youth.note_sample(launches);
        }
        // If they are too many, none is favoured.
        let first = Dice::COMMON.throw(launches).fraction() * wishes.len() as f64;
        wishes.rotate_left(first as usize);
        (wishes, whole)
    }

    /// The nodes that chance picks in this launch, and that there is credit for.
    fn pick(self, launches: u64, throw: Throw, now: f64) -> Wishes<'a> {
        let Self { monitor, region, contents, .. } = self;
        let pace = &contents.pace;
        let turn = Turn::new(launches, pace.seconds(), throw, now, monitor.budget.meeting());
        let interval = (now / REVIEW) as u64;
        if contents.sites.is_empty() || pace.reviewed.swap(interval, Relaxed) == interval && !turn.is_picked() {
            return Vec::new();
        }

        let (started, measure) = (Instant::now(), throw.measure());
        let scars = (MOST_SCARS * pace.seconds() / SCAR) as usize / contents.sites.len();
        let most = if contents.shadow.is_some() { usize::MAX } else { scars.max(1) };
        let shapes = || contents.sites.iter().map(|sites| &sites[..sites.len().min(most)]);
        let want = |sites: &[Arc<Site>]| {
            let plan = choice::review(monitor, region, &sites[0].shape, now);
            let share = (!plan.early[measure as usize]).then(|| plan.odds[measure as usize].share());
            Want { nodes: sites.len(), share, cost: lock(&sites[0].shape.history).cost(measure) }
        };
        let chances = turn.share_out(&Vec::from_iter(shapes().map(want)));
        let mut picked = Vec::new();
        for (sites, (chance, pick)) in shapes().zip(chances).filter_map(|(sites, it)| Some((sites, it?))) {
            let dice = Dice::of((throw, sites[0].shape.dice));
            let nodes = sites.iter().zip(0..).filter(|(_, node)| dice.throw(*node).has(chance));
            picked.extend(nodes.filter_map(|(site, _)| {
                let is_affordable = choice::is_affordable(monitor, &site.shape, measure);
                if !is_affordable && lock(&site.shape.history).time().is_none() && !bars::allows(monitor, Kind::Timing)
                {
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

    /// The twins of those nodes that can have them now.
    fn choose(self, wishes: Wishes<'a>, current: &Current) -> Vec<(&'a Site, Choice)> {
        let Self { monitor, region, lane, .. } = self;
        let (context, started) = (&lane.context, Instant::now());
        let choose_twin = |(site, wish): (&'a Site, Wish)| {
            let launch = Launch {
                function: site.kernel.function,
                size: site.shape.true_size(&site.saved.node.size),
                stream: lane.stream,
                attributes: site.placement.attributes,
            };
            let target = Target {
                monitor,
                region,
                lane,
                kernel: &site.kernel,
                shape: &site.shape,
                launch: &launch,
                in_window: false,
            };
            let wish = match wish {
                Wish::Picked(pick) if monitor.budget.is_starting() && started.elapsed() < START_WAIT => {
                    Wish::Awaited(pick)
                }
                other => other,
            };
            // Events cannot time one node.
            let choice = choice::choose(&target, wish, current)?;
            // A twin's constants are copied before the graph starts. Any node that has their address may write them.
            let (names, module) = (&choice.twin.as_ref()?.constant_names, site.kernel.module.as_ref()?);
            if !site.placement.is_first && names.iter().any(|name| module.is_exposed(name)) {
                give_up(region, site, "it reads __constant__ data, which an earlier node of its CUDA graph may write");
                return None;
            }
            Some((site, choice))
        };
        let mut room = MOST_COST;
        let fits = |(_, choice): &(_, Choice)| {
            room -= choice.cost.seconds;
            room >= 0.0
        };
        let usable = wishes.into_iter().filter(|(site, _)| site.is_usable_in(context));
        let most = if monitor.exact.is_some() { MOST_EXACT } else { MEASURED };
        let chosen: Vec<_> = usable.filter_map(choose_twin).take_while(fits).take(most).collect();

        if monitor.exact.is_some() {
            let lacks_slots = !chosen.is_empty() && lock(&context.home().results).want_slots(chosen.len());
            if lacks_slots {
                loads::wait_and_load(monitor);
            }
            flights::await_room(monitor, context, chosen.len());
        }
        chosen
    }

    /// Its shadow, if that can be launched now.
    fn shadow(self, succession: &mut Succession, chosen: &[(&Site, Choice)]) -> Option<Held<'a>> {
        let Self { monitor, region, lane, contents } = self;
        match contents.shadow.as_ref().filter(|_| succession.can_fence(lane))?.find(monitor, &lane.context) {
            Found::Ready(held) => return Some(held),
            Found::Refused => chosen
                .iter()
                .for_each(|(site, _)| give_up(region, site, "the driver does not instantiate its CUDA graph twice")),
            Found::Coming => {}
        }
        None
    }
}
