//! What the program has loaded and made, described so that the handles in its calls can be understood.
//!
//! A [`Kernel`] is a function of a [`Module`] in one [`Context`]. Nothing here knows of sampling: the modules that do
//! keep their own state beside these objects. Threads cache what they look up until its [`generation`] changes.

mod context;
pub mod current_context;
pub mod graph;
mod image;
mod kernel;
mod loaded;
mod modules;
pub mod occupancy;
pub mod origin;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub use context::{Context, Gpu};
pub use image::{Image, ImageSource};
pub use kernel::{Kernel, true_size};
pub use loaded::Question;
pub use modules::{Launchable, Module, Modules};

/// A kind of handle that the driver may give out again once its object is gone.
#[derive(Clone, Copy)]
pub enum Handles {
    Streams,
    Functions,
    /// Those of functions too, but it also changes when a context merely may have ended.
    LoadedCode,
}

static GENERATIONS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

/// Changes whenever a handle of this kind may have lost its meaning.
#[inline]
pub fn generation(handles: Handles) -> u64 {
    GENERATIONS[handles as usize].load(Acquire)
}

/// Makes every thread look up its handles of this kind again.
pub fn invalidate(handles: Handles) {
    GENERATIONS[handles as usize].fetch_add(1, AcqRel);
}
