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

mod builder;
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
