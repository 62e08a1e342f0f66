//! `libwarpmeter.so`: preloaded into a CUDA program, it counts every kernel launch, and now and then runs a kernel's
//! twin in its place. docs/architecture.md follows one sampled launch through the modules, and gives the lock order.
//!
//! A module imports only from those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`sys`] | libc and the dynamic loader |
//! | [`driver`] | CUDA's and CUPTI's types and calls |
//! | [`config`] | The environment, the live settings and the kill switch |
//! | [`shm`] | The shared memory, and the link to aggregators |
//! | [`registry`] | The program's own modules, kernels, contexts and graphs |
//! | [`policy`] | Which launches to sample. It is pure, and simulated in tests |
//! | [`calls`] | The FLOPs of cuBLAS's and cuDNN's calls |
//! | [`budget`] | What sampling may cost, and has cost |
//! | [`quiesce`] | When a module may be loaded |
//! | [`stacks`] | Python's and native call stacks |
//! | [`wall_time`] | Whether the GPU is idle at random moments, and why |
//! | [`twins`] | Building and loading twins, and which kernels may have them |
//! | [`measure`] | One sample, from its launch to its result |
//! | [`hw_counters`] | Windows of the GPU's hardware counters |
//! | [`runtime`] | The owner of all those parts, and the library's threads |
//! | [`launch`] | The fast path |
//! | [`hooks`] | The exported functions |
//!
//! Three rules hold throughout. In any doubt the program's own call goes through untouched. By default, no thread is
//! held up for work that is not its own. And no thread is started until the program uses CUDA.
//!
//! `unsafe` is in `hooks` (the program's pointers), `driver` and `sys`, and in `runtime` and `launch` for thread-local
//! flags.

mod budget;
mod calls;
mod config;
mod driver;
mod hooks;
mod hw_counters;
mod launch;
mod measure;
mod policy;
mod quiesce;
mod registry;
mod runtime;
mod shm;
mod stacks;
mod sys;
mod twins;
mod wall_time;
