//! `libwarpmeter.so`: preloaded into a CUDA program, it counts every kernel launch, and now and
//! then runs a kernel's twin in its place.
//!
//! ```text
//! hooks -> launch -> registry (what was launched) ---------------------------> region -> publisher -> aggregators
//!             \-> sampler (whether to measure it) -> sampling (twins, results) -/
//! ```
//!
//! Three rules hold throughout. In any doubt the program's own call goes through untouched. No
//! thread is held up for work that is not its own: see [`quiesce`]. And nothing happens, not even
//! a thread's start, until the program uses CUDA.
//!
//! `unsafe` is in `hooks` (the program's pointers), `cuda` (the driver), `cupti` (the counters) and `system` (libc).

mod cache;
mod cuda;
mod cupti;
mod hooks;
mod launch;
mod monitor;
mod publisher;
mod quiesce;
mod region;
mod registry;
mod sampler;
mod sampling;
mod system;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic turns the library off, so what a poisoned lock guards is only ever tidied up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
