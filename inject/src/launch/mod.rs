//! The path of every launch.
//!
//! Each thread caches the shapes that it has launched, each with a threshold on a random draw. A launch whose draw is
//! over the threshold takes the *fast path*, which takes no lock, allocates nothing and runs no locked instruction. Any
//! other launch takes the [slow path](slow_path), which may sample it, and sets the next threshold.

pub mod hook_cost;
pub mod library_call;
pub mod other_calls;
mod shape_cache;
pub mod slow_path;
mod stream_cache;
mod thread_state;

use std::mem::ManuallyDrop;

use shape_cache::LaunchKey;
use stream_cache::StreamKey;
use thread_state::ThreadState;

use crate::budget::Budget;
use crate::driver::{Launch, Status, Stream};
use crate::measure::{ShapeKey, StreamState};
use crate::quiesce::{Entry, Quiesce};
use crate::registry::current_context;
use crate::sys::hint::unlikely;

/// Makes a launch by calling `original`. `None` if it has not been made, and needs the slow path.
/// `give_stack` is called after it, on the rare occasions that the observer of wall time asks for that.
#[inline(always)]
pub fn fast_path(
    quiesce: &Quiesce,
    budget: &Budget,
    launch: &Launch,
    original: impl FnOnce() -> Status,
    give_stack: impl FnOnce(),
) -> Option<Status> {
    // No guard here has a destructor that would run if the thread were cancelled in the launch.
    let launch_on = |thread: &mut Option<ThreadState>| {
        let ThreadState { stripe, gate_flag, streams, shapes, hook_cost, library_call, .. } = thread.as_mut()?;
        let stopwatch = hook_cost.launches.count();
        let (context, stream) = streams.cached(StreamKey::new(launch.stream, current_context::remembered)?)?;
        let shape_key = ShapeKey::of(&launch.size, launch.attributes, library_call.size_class());
        let shape = shapes.cached(LaunchKey { function: launch.function, context, shape: shape_key })?;
        if shape.needs_slow_path(budget) || is_captured(quiesce, launch.stream) {
            return None;
        }
        let inside = ManuallyDrop::new(quiesce.gate.enter_fast(gate_flag, Entry::Launch));
        if unlikely(stream.drain.is_watched()) {
            if shape.may_wait {
                drop(ManuallyDrop::into_inner(inside));
                return None;
            }
            stream.drain.note_launch();
        } else if shape.may_wait {
            quiesce.hazards.note_waiting_kernel();
        }
        shape.advance();
        let id = shape.id();
        shape.prefetch_counters(stripe, library_call);
        if let Some(stopwatch) = stopwatch {
            hook_cost.launches.stop(stopwatch);
        }
        let status = original();
        drop(ManuallyDrop::into_inner(inside));
        if unlikely(status != Status::SUCCESS) {
            return Some(status);
        }
        stripe.add(id, 1);
        shape.note_in(library_call);
        stream.active.note_launch(Some(id));
        let wants_stack = stream.active.note_submission();
        if wants_stack {
            give_stack();
        }
        Some(status)
    };
    let mut thread = ManuallyDrop::new(ThreadState::cell().try_borrow_mut().ok()?);
    let status = launch_on(&mut thread);
    drop(ManuallyDrop::into_inner(thread));
    status
}

/// What is captured does not run, and is counted when its graph does.
#[inline]
pub fn is_captured(quiesce: &Quiesce, stream: Stream) -> bool {
    unlikely(quiesce.streams.is_capturing()) && stream.is_capturing()
}

/// Whether this thread knows of pending samples in a stream or, without one, in the context of its latest launch.
#[inline]
pub fn has_pending_samples(stream: Option<Stream>) -> bool {
    let has_any =
        if stream.is_some() { StreamState::has_pending_samples } else { StreamState::context_has_pending_samples };
    let look = |thread: &mut ThreadState| thread.streams.peek(stream).is_some_and(has_any);
    ThreadState::if_present(look) == Some(true)
}
