//! Samples where the process's wall time goes, as a statistical profiler would.
//!
//! At random moments the [`Observer`], a thread of its own, asks the driver whether any stream has work. If none has, it
//! looks at what the host is doing, and [names the cause](cause). The hooks only leave marks for it: that a stream
//! [was given work](ActiveStreams), and that a thread is [in a wait, a copy or an allocation](HostCalls).

mod call_history;
mod cause;
mod concurrency;
mod exit;
mod host_calls;
mod observer;
mod progress;
mod streams;

pub use host_calls::{HostCall, HostCalls, StackRequest};
pub use observer::Observer;
pub use progress::ProgressTracker;
pub use streams::{ActiveStream, ActiveStreams};
