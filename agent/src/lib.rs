//! warpmeter's aggregator, as a library for the `warpmeter` command and the Python module.
//!
//! [`sources`] read the processes' shared memory, NVML and the host into one [`model::snapshot::Snapshot`], which
//! [`analysis`] evaluates and [`sinks`] print or send. [`runtime`] has the loops that drive them.
//!
//! Each module imports only from those declared before it.

pub mod os;

pub mod format;

pub mod net;

pub mod cuda;

pub mod preload;

pub mod model;

pub mod config;

pub mod accounting;

pub mod sources;

pub mod analysis;

pub mod ipc;

pub mod sinks;

pub mod self_test;

pub mod runtime;
