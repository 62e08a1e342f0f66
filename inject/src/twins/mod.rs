//! A kernel's twins, from the first request until they are loaded and can be launched.
//!
//! ```text
//! TwinFinder -> TwinBuilder -> LoadQueue -> Loader -> Twin
//! (at a launch)  (usually on the  (of the     (once the process
//!                library's thread) context)    is quiescent)
//! ```
//!
//! Whatever else may wait for the GPU is made at the same moments: the memory for [results](slots), and the
//! [shadows](shadow) of graphs.
//!
//! These rules keep a twin from changing what the program does:
//!
//! - Blocks that wait for each other could hang if fewer fitted on an SM, so a twin fits as many as the original. Only
//!   a counting twin may fit fewer, if no loop in it can see another block's writes and the launch is neither
//!   cooperative nor in clusters.
//! - Before each launch, a twin gets the original's attributes, cache preference, declared block size and launch
//!   attributes, or it does not run.
//! - It is linked to the original's variables, and `__constant__` data is copied in stream order before each launch.
//! - A green context uses its primary context's twins and memory, since each would otherwise leave memory behind.

mod builder;
mod configuration;
pub mod eligibility;
mod fault_file;
mod faults;
mod finder;
mod kernel;
mod lazy_loading;
mod load_queue;
mod loader;
mod preload;
pub mod shadow;
mod slots;
mod throttle;

pub use builder::TwinBuilder;
pub use faults::Faults;
pub use finder::{Lookup, TwinFinder, TwinRequest, Urgency};
pub use kernel::{KernelTwins, Twin};
pub use lazy_loading::{FirstUse, LazyLoads};
pub use load_queue::{ContextTwins, LoadQueues};
pub use loader::{LoadSchedule, Loader};
pub use preload::{PreloadedFunction, Preloader, Preloads};
pub use slots::SlotPool;
pub use throttle::Throttle;
