//! The path of every launch. Unless the sampler wants a look, it takes no lock, allocates nothing
//! and runs no locked instruction.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use warpmeter_proto::{ShapeId, Stripe, Tally};

use crate::cache::{LaneKey, Lanes, LaunchKey, Shapes};
use crate::cuda::{self, Function, GraphExec, LaunchAttributes, Size, Status, Stream};
use crate::monitor::Monitor;
use crate::quiesce::drain;
use crate::quiesce::gate::Seat;
use crate::region::Region;
use crate::registry::{Kernel, Lane, Shape, ShapeKey, sole_context};
use crate::sampler::{Dice, Plan, Throw};
use crate::sampling::{self, Target, Twin};

/// The most launches without a record in the region that a thread remembers.
const MAX_UNLISTED: usize = 1 << 16;

/// A launch that the program asks for.
#[derive(Clone, Copy)]
pub struct Launch {
    pub function: Function,
    pub size: Size,
    pub stream: Stream,
    pub attributes: LaunchAttributes,
}

impl Launch {
    /// This module takes launches whose stream is not null: see [`Stream::explicit`].
    #[inline]
    pub fn with_explicit_stream(self, per_thread: bool) -> Self {
        Self { stream: self.stream.explicit(per_thread), ..self }
    }
}

/// The call that the program is making. Both methods say whether the driver accepted it.
pub trait Submit {
    fn original(&self) -> bool;

    /// Launches `twin` in the original's place, with `results` as its last argument.
    fn twin(&self, twin: &Twin, results: [u64; 2]) -> bool;
}

/// A shape, as one thread launches it.
struct Known {
    /// Counts its launches, each of which has its own throw of the dice.
    index: u64,
    dice: Dice,
    /// That of the next launch, which then need not wait for it.
    throw: Throw,
    /// The sampler looks at a launch whose throw is within this.
    limit: u64,
    id: ShapeId,
    may_wait: bool,
    seldom: Box<Seldom>,
}

impl Known {
    /// Gives the throw of the launch at hand.
    #[inline(always)]
    fn advance(&mut self) -> Throw {
        self.index += 1;
        std::mem::replace(&mut self.throw, self.dice.throw(self.index))
    }
}

/// What only a look needs.
struct Seldom {
    kernel: Arc<Kernel>,
    shape: Arc<Shape>,
    plan: Option<Plan>,
    looked_at: u64,
    /// Until this time since 1970, a look needs a throw within this narrower limit.
    quiet: (Duration, u64),
}

impl Seldom {
    #[cold]
    fn wants_look(&self, throw: Throw) -> bool {
        throw.is_within(self.quiet.1) || UNIX_EPOCH.elapsed().is_ok_and(|now| now >= self.quiet.0)
    }
}

struct Thread {
    stripe: Stripe,
    seat: Arc<Seat>,
    lanes: Lanes,
    shapes: Shapes<Known>,
    /// Those for which the region had no room, so that they are not looked up again.
    unlisted: Shapes<()>,
}

thread_local!(static THREAD: RefCell<Option<Thread>> = const { RefCell::new(None) });

/// A number for this thread, which no other has had.
#[inline]
pub fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Relaxed));
    }
    NUMBER.get()
}

/// Whether this thread knows of measured launches in a stream or, without one, in that of its latest launch.
#[inline]
pub fn has_unread_samples(stream: Option<Stream>) -> bool {
    let look = |thread: &RefCell<Option<Thread>>| {
        Some(thread.try_borrow().ok()?.as_ref()?.lanes.peek(stream)?.unread.load(Relaxed) != 0)
    };
    THREAD.try_with(look).ok().flatten().unwrap_or(false)
}

impl Thread {
    fn with(monitor: &'static Monitor, mut work: impl FnMut(&mut Self, &'static Region)) {
        let Some(region) = monitor.region() else { return };
        let new = || Self {
            stripe: region.counter.stripe(),
            seat: monitor.gate.seat(),
            lanes: Lanes::default(),
            shapes: Shapes::new(),
            unlisted: Shapes::new(),
        };
        // Exit handlers and destructors can launch after the thread's own state is gone.
        if THREAD.try_with(|thread| work(thread.borrow_mut().get_or_insert_with(new), region)).is_err() {
            work(&mut new(), region);
        }
    }

    fn look(&mut self, monitor: &'static Monitor, region: &'static Region, launch: &Launch, call: &dyn Submit) {
        let Some(lane) = &lane(monitor, &mut self.lanes, launch.stream).cloned() else {
            let _pass = monitor.gate.enter();
            note_unplaced_launch(monitor);
            return region.counter.tally(Tally::UnlistedLaunches, call.original().into());
        };
        let key = LaunchKey(launch.function, lane.context.handle, ShapeKey::of(&launch.size, launch.attributes));
        let is_unlisted = self.unlisted.known(key).is_some();
        let is_new = !is_unlisted && self.shapes.known(key).is_none();
        let first_use = if is_new { monitor.lazy_loads.begin(lane.context.handle) } else { None };
        let Some(known) = self.shapes.get(key, || if is_unlisted { None } else { look_up(monitor, lane, launch) })
        else {
            drop(first_use);
            let accepted = submit(monitor, lane, true, || call.original());
            if accepted && self.unlisted.len() < MAX_UNLISTED {
                self.unlisted.get(key, || Some(()));
            }
            return region.counter.tally(Tally::UnlistedLaunches, accepted.into());
        };
        let (throw, Seldom { kernel, shape, plan, looked_at, quiet }) = (known.advance(), &mut *known.seldom);
        monitor.budget.spend_on_hooks(region, known.index - std::mem::replace(looked_at, known.index));
        let launch = &Launch { size: shape.true_size(&launch.size), ..*launch };
        let target = Target { monitor, region, lane, kernel, shape, launch, in_window: false };
        sampling::launch(&target, call, throw, plan, self.lanes.has_kept_to_one(), first_use);
        known.limit = Throw::limit(plan.map_or(1.0, |plan| plan.look));
        *quiet = plan.map_or(*quiet, |plan| (Duration::from_secs_f64(plan.opens), Throw::limit(plan.review)));
        known.may_wait = !kernel.never_waits.load(Relaxed);
    }
}

#[inline]
fn lane_key(stream: Stream, current: fn() -> Option<cuda::Context>) -> Option<LaneKey> {
    Some((stream, if stream.is_default() { current()? } else { cuda::Context(0) }))
}

fn lane<'a>(monitor: &'static Monitor, lanes: &'a mut Lanes, stream: Stream) -> Option<&'a Arc<Lane>> {
    lanes.get(lane_key(stream, cuda::Context::current)?, || monitor.contexts.lane(monitor, stream, thread_number()))
}

/// What is captured does not run, and is counted when its graph does.
#[inline]
fn is_captured(monitor: &Monitor, stream: Stream) -> bool {
    monitor.streams.is_capturing() && stream.is_capturing()
}

/// Makes a launch of a kind that the thread knows, unless the sampler wants to look at it.
#[inline(always)]
pub fn pass_on(monitor: &Monitor, launch: &Launch, original: impl FnOnce() -> Status) -> Option<Status> {
    let (shape, lane) =
        (ShapeKey::of(&launch.size, launch.attributes), lane_key(launch.stream, sole_context::current)?);
    let pass_on = |thread: &mut Option<Thread>| {
        let Thread { stripe, seat, lanes, shapes, .. } = thread.as_mut()?;
        let (context, lane) = lanes.known(lane)?;
        let known = shapes.known(LaunchKey(launch.function, context, shape))?;
        let wants_look = known.throw.is_within(known.limit) && known.seldom.wants_look(known.throw);
        if wants_look || is_captured(monitor, launch.stream) {
            return None;
        }
        let pass = ManuallyDrop::new(monitor.gate.enter_at(seat));
        let is_watched = lane.backlog.is_watched();
        if is_watched && known.may_wait {
            drop(ManuallyDrop::into_inner(pass));
            return None;
        }
        if is_watched {
            lane.backlog.note_launch();
        } else if known.may_wait {
            monitor.hazards.note_waiting_kernel();
        }
        known.advance();
        let status = original();
        drop(ManuallyDrop::into_inner(pass));
        if status == Status::SUCCESS {
            stripe.add(known.id, 1);
        }
        Some(status)
    };
    // Neither guard has a destructor that would run if the thread were cancelled in the launch.
    let with_thread = |thread: &RefCell<Option<Thread>>| {
        let mut thread = ManuallyDrop::new(thread.try_borrow_mut().ok()?);
        let status = pass_on(&mut thread);
        drop(ManuallyDrop::into_inner(thread));
        status
    };
    THREAD.try_with(with_thread).ok()?
}

/// Makes any other launch.
pub fn kernel(monitor: &'static Monitor, launch: &Launch, call: &dyn Submit) {
    if !is_captured(monitor, launch.stream) {
        Thread::with(monitor, |thread, region| thread.look(monitor, region, launch, call));
    }
}

fn look_up(monitor: &'static Monitor, lane: &Lane, launch: &Launch) -> Option<Known> {
    let (region, current) = (monitor.region()?, lane.context.handle.enter().ok()?);
    let kernel = lane.context.kernel(monitor, launch.function, &current)?;
    let shape = kernel.shape(region, &lane.context.gpu, &launch.size, launch.attributes, &current)?;
    let (id, dice, index) = (shape.id, shape.dice, region.counter.launches(shape.id));
    let seldom = Box::new(Seldom { kernel, shape, plan: None, looked_at: index, quiet: (Duration::ZERO, u64::MAX) });
    Some(Known { index, dice, throw: dice.throw(index), limit: u64::MAX, id, may_wait: true, seldom })
}

/// Launches something into `lane`, inside the gate, and says whether the driver accepted it. `may_wait` is false only
/// if that is known never to wait for the host or a peer.
pub fn submit(monitor: &Monitor, lane: &Lane, may_wait: bool, call: impl FnOnce() -> bool) -> bool {
    let _pass = monitor.gate.enter();
    let is_watched = lane.backlog.is_watched();
    if is_watched {
        lane.backlog.note_launch();
    } else if may_wait {
        monitor.hazards.note_waiting_kernel();
    }
    let accepted = if is_watched && may_wait { drain::bracket(monitor, lane, call) } else { call() };
    if may_wait && monitor.exact.is_some() {
        monitor.streams.note_waiting(lane.stream);
    }
    if accepted && lane.stream == Stream::PER_THREAD {
        let _relaxed = cuda::Relaxed::new();
        if monitor.streams.hides_per_thread_work() {
            monitor.hazards.lose_track("this driver does not show when other threads' default streams have work");
        }
    }
    accepted
}

/// Calls `work` with a stream's lane, and whether the thread has lately kept to that stream.
fn in_lane(monitor: &'static Monitor, stream: Stream, call: impl Fn() -> bool, work: impl Fn(&Arc<Lane>, bool)) {
    if is_captured(monitor, stream) {
        return;
    }
    Thread::with(monitor, |thread, _| match lane(monitor, &mut thread.lanes, stream).cloned() {
        Some(lane) => work(&lane, thread.lanes.has_kept_to_one()),
        None => {
            let _pass = monitor.gate.enter();
            note_unplaced_launch(monitor);
            call();
        }
    });
}

pub fn graph(monitor: &'static Monitor, exec: GraphExec, stream: Stream, call: impl Fn() -> bool, fulfil: impl Fn()) {
    in_lane(monitor, stream, &call, |lane, is_only_stream| {
        sampling::graph::launch(monitor, lane, is_only_stream, exec, &call, &fulfil)
    });
}

pub fn upload(monitor: &'static Monitor, exec: GraphExec, stream: Stream, call: impl Fn() -> bool) {
    in_lane(monitor, stream, &call, |lane, _| {
        sampling::graph::upload(lane, &monitor.graphs.contents(exec), || submit(monitor, lane, false, &call))
    });
}

/// A launch of which nothing is known, not even its stream.
fn note_unplaced_launch(monitor: &Monitor) {
    monitor.hazards.note_external_wait();
    monitor.streams.note_waiting_anywhere();
}

/// Counts a launch that cannot be measured, through a call of an old or a rare kind. Call it inside the gate.
pub fn count_only(monitor: &'static Monitor, launch: &Launch) {
    let (thread, Some(region)) = (thread_number(), monitor.region()) else { return };
    let lane = monitor.contexts.lane(monitor, launch.stream, thread);
    note_unplaced_launch(monitor);
    match lane.and_then(|lane| look_up(monitor, &lane, launch)) {
        Some(known) => {
            region.counter.add(known.id, 1);
            region.set_reason(known.seldom.kernel.id, "it is launched through a deprecated call of the driver");
        }
        None => region.counter.tally(Tally::UnlistedLaunches, 1),
    }
}
