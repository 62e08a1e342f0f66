//! What the program has loaded and made, followed so that a launch's handles can be understood.
//!
//! A [`Context`] has [`Lane`]s, which are its streams, and [`Kernel`]s, each from a [`Module`] and
//! each with its [`Shape`]s. Threads cache what they look up, until [`generation`] changes.

mod contexts;
mod graph_contents;
mod graph_nodes;
mod graphs;
mod image;
mod kernel;
mod lane;
mod modules;
pub mod occupancy;
pub mod origin;
pub mod sole_context;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub use contexts::{Context, Contexts, Gpu};
pub use graph_contents::{Contents, Member};
pub use graph_nodes::Site;
pub use graphs::Graphs;
pub use image::{Image, Loaded};
pub use kernel::{Kernel, Shape, ShapeKey};
pub use lane::Lane;
pub use modules::{Module, Modules};

/// A kind of handle that the driver may give out again once its object is gone.
#[derive(Clone, Copy)]
pub enum Handles {
    Streams,
    Functions,
}

static GENERATIONS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Changes whenever a handle of this kind may have lost its meaning.
#[inline]
pub fn generation(handles: Handles) -> u64 {
    GENERATIONS[handles as usize].load(Acquire)
}

fn outdate(handles: Handles) {
    GENERATIONS[handles as usize].fetch_add(1, AcqRel);
}
