//! Every launch that the fast path does not make: a kernel that is new or may be sampled, a graph, or a rare call.

use std::sync::Arc;
use std::time::Instant;

use warpmeter_proto::{Origin, ShapeId, Tally};

use super::is_captured;
use super::shape_cache::LaunchKey;
use super::stream_cache::{StreamCache, StreamKey};
use super::thread_state::{CachedShape, SlowPathState, ThreadState};
use crate::calls::{NodeKey, SizeClass};
use crate::driver::{GraphExec, KernelNode, Launch, Stream};
use crate::measure::graph::{self, GraphLaunch};
use crate::measure::{Candidate, KernelState, Resolver, Sampler, ShapeKey, StreamState, Submit};
use crate::quiesce::Quiesce;
use crate::registry::current_context;
use crate::runtime::Runtime;
use crate::wall_time::StackRequest;

pub fn kernel(runtime: &'static Runtime, launch: &Launch, call: &dyn Submit) {
    if is_captured(&runtime.quiesce, launch.stream) {
        return captured(runtime, launch, call);
    }
    let Some(region) = runtime.region() else { return };
    let (quiesce, sampler) = (&runtime.quiesce, runtime.sampler(region));
    let count_unlisted = |is_accepted: bool| region.counter.tally(Tally::UnlistedLaunches, is_accepted.into());
    ThreadState::with(region, &quiesce.gate, |ThreadState { streams, shapes, hook_cost, library_call, .. }| {
        let Some(stream) = &find_stream(&sampler.resolver, streams, launch.stream) else {
            return count_unlisted(submit_anywhere(quiesce, || call.original()));
        };
        let (context, size_class) = (stream.context.context.handle, library_call.size_class());
        let shape = ShapeKey::of(&launch.size, launch.attributes, size_class);
        let key = LaunchKey { function: launch.function, context, shape };
        let first_use = if shapes.is_new(key) { runtime.lazy_loads.begin(context) } else { None };
        let Some(cached) = shapes.get_or_look_up(key, || find_shape(&sampler.resolver, stream, launch, size_class))
        else {
            drop(first_use);
            let is_accepted = quiesce.submit(&stream.drain, true, || call.original());
            note_submission(runtime, stream, None);
            if is_accepted {
                shapes.note_unlisted(key);
            }
            return count_unlisted(is_accepted);
        };

        let draw = cached.advance();
        let SlowPathState { kernel, shape, plan, .. } = &mut *cached.slow;
        sampler.resolver.budget.spend_on_hooks(region, hook_cost.take_unpaid());
        runtime.hw_counters.before_launch(runtime.hw_parts(region), &stream.context, draw, || 1);
        let launch = &Launch { size: shape.true_size(&launch.size), ..*launch };
        let candidate = Candidate { stream, kernel, shape, launch };
        let selected = sampler.launch(candidate, call, draw, plan, streams.has_kept_to_one(), first_use);
        cached.follow_plan();
        // The launch has been made, so this only asks for its outcome.
        if call.original() {
            cached.note_in(library_call);
            note_if_collective(runtime, &cached.slow.kernel);
            note_submission(runtime, stream, Some(cached.id()));
            if let Some(selected) = selected {
                runtime.after_selected_launch(&cached.slow.kernel, selected);
            }
        }
    });
}

fn note_if_collective(runtime: &Runtime, state: &KernelState) {
    if state.kernel.origin == Origin::Communication {
        runtime.host_calls.note_collective();
    }
}

fn note_submission(runtime: &Runtime, stream: &StreamState, shape: Option<ShapeId>) {
    stream.active.note_launch(shape);
    let wants_stack = stream.active.note_submission();
    if wants_stack {
        runtime.give_requested_stack(StackRequest::Submission);
    }
}

/// A launch under capture runs nothing. Its stack is kept, and if a library's call makes it, the node is noted, to be
/// given that call's work.
fn captured(runtime: &'static Runtime, launch: &Launch, call: &dyn Submit) {
    let Some(region) = runtime.region() else { return };
    let mut thread = ThreadState::cell().borrow_mut();
    let library_call = thread.as_mut().map(|thread| &mut thread.library_call).filter(|it| it.is_open());
    if library_call.is_none() && !runtime.takes_stacks() || !call.original() {
        return;
    }
    let Some(state) = runtime.resolver(region).captured_kernel(launch.function) else { return };
    let node = || KernelNode { size: launch.size, arguments: call.arguments(), ..KernelNode::default() };
    if let Some(library_call) = library_call
        && let Some(key) = NodeKey::of(&state.kernel, node())
    {
        library_call.note_node(key, state.role);
    }
    note_if_collective(runtime, &state);
    runtime.after_captured_launch(&state);
}

/// `call` and `fulfil` are as in [`GraphLaunch`].
pub fn graph(runtime: &'static Runtime, exec: GraphExec, stream: Stream, call: &dyn Fn() -> bool, fulfil: &dyn Fn()) {
    with_stream(runtime, stream, call, |Sampler { finder, collector, permits, .. }, stream, is_only_stream| {
        let (contents, draw) = (&runtime.executables.contents(&runtime.quiesce, exec), graph::next_draw());
        let hw_parts = runtime.hw_parts(finder.loader.region);
        runtime.hw_counters.before_launch(hw_parts, &stream.context, draw, || contents.kernels());
        GraphLaunch { finder, collector, permits, stream, exec, contents, call, fulfil }.run(draw, is_only_stream);
        note_submission(runtime, stream, None);
    });
}

pub fn upload(runtime: &'static Runtime, exec: GraphExec, stream: Stream, call: &dyn Fn() -> bool) {
    with_stream(runtime, stream, call, |_, stream, _| {
        graph::upload(&runtime.quiesce, stream, &runtime.executables.contents(&runtime.quiesce, exec), call);
    });
}

/// Counts a launch that cannot be measured, since it was made through a deprecated call. Call it inside the gate.
pub fn count_only(resolver: &Resolver<'_>, launch: &Launch) {
    let (region, stream) = (resolver.region, resolver.stream(launch.stream));
    resolver.quiesce.note_unknown_work();
    match stream.and_then(|stream| find_shape(resolver, &stream, launch, SizeClass::default())) {
        Some(cached) => {
            region.counter.add(cached.id(), 1);
            region.set_reason(cached.slow.shape.kernel.id, "it is launched through a deprecated call of the driver");
        }
        None => region.counter.tally(Tally::UnlistedLaunches, 1),
    }
}

/// Runs `work` with a stream's state, and whether the thread has lately kept to that stream. If the stream is unknown,
/// it makes the program's `call` instead.
fn with_stream(
    runtime: &'static Runtime,
    stream: Stream,
    call: &dyn Fn() -> bool,
    work: impl Fn(Sampler<'_>, &Arc<StreamState>, bool),
) {
    if is_captured(&runtime.quiesce, stream) {
        return;
    }
    let Some(region) = runtime.region() else { return };
    let sampler = runtime.sampler(region);
    ThreadState::with(region, &runtime.quiesce.gate, |thread| {
        runtime.budget.spend_on_hooks(region, thread.hook_cost.take_unpaid());
        match find_stream(&sampler.resolver, &mut thread.streams, stream) {
            Some(stream) => work(sampler, &stream, thread.streams.has_kept_to_one()),
            None => _ = submit_anywhere(&runtime.quiesce, call),
        }
    });
}

fn find_stream(resolver: &Resolver<'_>, cache: &mut StreamCache, stream: Stream) -> Option<Arc<StreamState>> {
    cache.get_or_look_up(StreamKey::new(stream, current_context::verified)?, || resolver.stream(stream)).cloned()
}

fn find_shape(
    resolver: &Resolver<'_>,
    stream: &StreamState,
    launch: &Launch,
    size_class: SizeClass,
) -> Option<CachedShape> {
    let (region, context) = (resolver.region, &stream.context.context);
    let current = context.handle.enter().ok()?;
    let kernel = resolver.kernel(&stream.context, launch.function, &current)?;
    let started = Instant::now();
    let shape = kernel.shape(region, &context.gpu, &launch.size, launch.attributes, size_class, &current)?;
    resolver.budget.spend_on_hooks(region, started.elapsed());
    let launches = region.counter.launches(shape.id);
    Some(CachedShape::new(kernel, shape, launches, resolver.config.is_exact()))
}

/// Makes a launch of which nothing is known, not even its stream.
fn submit_anywhere(quiesce: &Quiesce, call: impl FnOnce() -> bool) -> bool {
    let _inside = quiesce.gate.enter();
    quiesce.note_unknown_work();
    call()
}
