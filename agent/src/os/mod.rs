//! Linux and libc. Nothing here knows of GPUs or of snapshots.

pub mod atomic_file;
pub mod lease;
pub mod local_time;
pub mod lock;
pub mod memory;
pub mod paths;
pub mod poll;
pub mod process;
pub mod signals;
pub mod small_file;
pub mod stdout;
pub mod subprocess;
pub mod users;
