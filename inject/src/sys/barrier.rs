//! A memory barrier that one thread runs on behalf of all, so that the others need none.

use rustix::thread::{MembarrierCommand, membarrier};

/// Says whether [`on_all_threads`] will work. It can take milliseconds.
pub fn register() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok() && on_all_threads()
}

pub fn on_all_threads() -> bool {
    membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}
