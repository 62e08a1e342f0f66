//! The shared memory that the library writes its results to, and the sockets over which aggregators get it.

mod link;
mod peer;
mod region;

pub use link::Link;
pub use region::{MeanTimes, Region};
