//! Linux and libc. Nothing here knows of GPUs or of snapshots.

pub mod atomic_file;
pub(crate) mod file_system;
pub mod lease;
pub mod local_time;
pub mod lock;
pub(crate) mod memory;
pub mod paths;
pub(crate) mod poll;
pub mod process;
pub mod signals;
pub mod small_file;
pub mod stdout;
pub(crate) mod subprocess;
pub(crate) mod users;
