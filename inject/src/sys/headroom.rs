//! How much more memory the process may map under `ulimit -v` and `ulimit -d`.

use rustix::process::{Resource, getrlimit};

use super::process;

/// With less than this, the library stays off. Its region, its thread's stack and malloc arena and its reserve take
/// about 200 MiB of addresses, most of which are never touched.
pub const MIN_TO_START: u64 = 2 << 30;
/// What a copy of an image must leave to the program.
const MIN_LEFT: u64 = 1 << 30;

/// In bytes. Without a limit it is `u64::MAX`, and costs two system calls.
pub fn bytes() -> u64 {
    /// Each limit, with the field of /proc/self/statm that counts the pages that it applies to.
    const LIMITS: [(Resource, usize); 2] = [(Resource::As, 0), (Resource::Data, 5)];
    let left = |(resource, field)| Some(getrlimit(resource).current?.saturating_sub(used(field).unwrap_or(0)));
    LIMITS.into_iter().filter_map(left).min().unwrap_or(u64::MAX)
}

/// Whether the library may take this much more for a while.
pub fn allows(wanted: u64) -> bool {
    bytes() >= wanted.saturating_add(MIN_LEFT)
}

fn used(field: usize) -> Option<u64> {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(field)?.parse().ok()?;
    Some(pages * process::page_size() as u64)
}
