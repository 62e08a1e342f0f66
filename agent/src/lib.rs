//! warpmeter's aggregator.
//!
//! [`sources`] read the processes' shared memory, NVML and the host. The [`Aggregator`] joins them into one
//! [`Snapshot`], which [`health`] judges and [`sinks`] print or send. [`preload`] gets the library into a program.

pub mod accounting;
pub mod advice;
mod aggregator;
pub mod calendar;
pub mod client;
mod confined;
pub mod control;
mod feed;
pub mod figures;
mod grpc;
pub mod health;
mod host;
mod lock;
pub mod model;
pub mod names;
pub mod places;
pub mod preload;
pub mod report;
pub mod self_test;
pub mod sinks;
pub mod small_file;
pub mod sources;
mod sys;
mod tls;
pub mod units;
mod watch;

pub use aggregator::Aggregator;
pub use feed::Feed;
pub use host::{Host, Scope};
pub use lock::lock;
pub use model::snapshot::{Detail, Snapshot};
pub use sys::{keep_heap_small, release_start_up_pages};
