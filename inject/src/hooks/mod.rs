//! The driver's functions that the library stands in front of.
//!
//! A program reaches one in three ways: by linking to its name, which finds our export; through
//! `dlsym`; or through `cuGetProcAddress`. The last two are hooked, and give a wrapper in place of
//! the function that they found. One name can mean several functions (versions, per-thread
//! streams), so each function found gets a wrapper of its own. [`libraries`] has those of cuBLAS and cuDNN.
//!
//! Between two calls, a Python program runs enough code to push the hooks out of the processor's caches and TLB. So a
//! hook costs by the cache lines and pages that it touches, at up to 100 ns each, far more than by its instructions.
//! The code of frequent calls is therefore inlined into few functions, which all lie together in the section
//! `.text.hot`. Whatever is rare is in `#[cold]` functions outside it.

mod call;
mod define;
mod graphs;
mod host_calls;
mod launches;
mod libraries;
mod lookup;
mod modules;
mod stream_calls;
mod streams;
mod table;
mod transfers;
mod waits;
