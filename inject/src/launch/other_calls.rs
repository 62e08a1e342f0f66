//! What a launching thread's own state saves its other frequent calls: copies, fills and recordings of events.
//!
//! Like the fast path, these take no lock. Each has a slower way for a thread that has launched nothing.

use std::sync::Arc;

use super::hook_cost;
use super::stream_cache::StreamKey;
use super::thread_state::ThreadState;
use crate::driver::{self, MemoryKind, Stream};
use crate::quiesce::{Entry, Gate, Guard};
use crate::registry::{self, Handles, current_context};
use crate::sys::hash::mix;
use crate::wall_time::ActiveStream;

/// Enters the gate, and counts the call for `overhead`.
///
/// # Safety
/// The thread must not be inside already, and must drop or leak the guard before it returns from the hook.
#[inline(always)]
pub unsafe fn enter_gate(gate: &Gate) -> Guard<'_> {
    hook_cost::count_other_call();
    match ThreadState::if_present(|thread| Arc::as_ptr(&thread.gate_flag)) {
        // SAFETY: the thread's state keeps its flag until the thread ends.
        Some(flag) => gate.enter_fast(unsafe { &*flag }, Entry::Other),
        None => gate.enter(),
    }
}

/// Runs `work` with a stream that this thread has launched into. `None` for any other.
#[inline(always)]
pub fn with_stream<T>(stream: Stream, work: impl FnOnce(&ActiveStream) -> T) -> Option<T> {
    let key = StreamKey::new(stream, current_context::remembered)?;
    ThreadState::if_present(|thread| thread.streams.find(key).map(|state| work(&state.active)))?
}

/// The kind of memory at an address. `allocations` must change whenever memory has been allocated, freed or pinned.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
pub fn memory_kind(address: usize, allocations: u64) -> MemoryKind {
    // The end of a context also frees and unpins memory.
    let changes = allocations + registry::generation(Handles::LoadedCode);
    let cached = ThreadState::if_present(|thread| thread.memory_kinds.get(address, changes));
    cached.unwrap_or_else(|| driver::memory_kind(address))
}

/// A direct-mapped cache of the driver's answers. A loop that reads a value back asks about the same few addresses.
#[derive(Default)]
pub(super) struct MemoryKinds([Option<KnownAddress>; 16]);

#[derive(Clone, Copy)]
struct KnownAddress {
    address: usize,
    changes: u64,
    kind: MemoryKind,
}

impl MemoryKinds {
    #[inline(always)]
    fn get(&mut self, address: usize, changes: u64) -> MemoryKind {
        let entry = &mut self.0[mix(address as u64) as usize % self.0.len()];
        match entry {
            Some(known) if known.address == address && known.changes == changes => known.kind,
            _ => entry.insert(KnownAddress { address, changes, kind: driver::memory_kind(address) }).kind,
        }
    }
}
