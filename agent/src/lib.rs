//! warpmeter's aggregator, as a library for the `warpmeter` command and the Python module.
//!
//! [`sources`] read the processes' shared memory, NVML and the host into one [`model::snapshot::Snapshot`], which
//! [`analysis`] evaluates and [`sinks`] print or send. [`runtime`] has the loops that drive them.
//!
//! Each module imports only from those declared before it.
//!
//! # Threads and locks
//!
//! One `poll` loop runs the sources that cannot block, the sinks and the HTTP server. Whatever can block has a thread:
//! accepting on the socket, NVML and the other slow sources, looking up workloads, stderr, each file, each copy of the
//! handover file, each OTLP signal, and the relay of `run`s' requests. Each shares one mutex with the loop. Only an
//! OTLP sender's is held while another is taken: that of the handover file, or of `run`'s receipt.
//!
//! # Adding to it
//!
//! - A counter: count it in `sass/`, append a row to `proto/src/counters.rs`, and add an arm to `twin_counter` in
//!   `inject/src/measure/recorder.rs`. `WARPMETER_TEST_UPDATE=1 tests/run` then rewrites docs/metrics.md and Python's
//!   types.
//! - A metric of something that is read already: a row in `model/catalogue/`, with its name, unit, help and getter.
//! - A reason for a GPU's verdict: read it in `sources/nvml/faults.rs`, name it in `model/snapshot/verdict.rs`, and add
//!   it to `faults.rs` and `gpu.rs` in `analysis/health/`.
//! - A finding: a rule in `analysis/advice/`, and a line in its `find`. `shared.rs` merges it across a job's ranks.
//! - A source or a sink: see [`sources`] and [`sinks`]. A sink writes its files through a `Spool`.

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
