//! Reads the arguments of copies and fills: their stream, and a copy's direction, bytes and kind of host memory.

use warpmeter_proto::CopyKind;

use super::call::give_stack;
use super::host_calls;
use crate::driver::{MemoryKind, Status, Stream};
use crate::launch::{hook_cost, is_captured, other_calls};
use crate::runtime::{self, Runtime};
use crate::wall_time::{ActiveStream, HostCall, StackRequest};

/// A smaller copy takes hardly longer than its call, so if it blocks, the fault is the wait.
const MIN_LARGE_BYTES: usize = 256 << 10;

/// The first argument words of a call.
type Words = [usize; 16];

/// A call's signature, as of CUDA 3.2. An asynchronous one has its stream after these arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    /// The target, the source and the bytes.
    ToDevice,
    FromDevice,
    OnDevice,
    /// The same, where only the addresses tell the direction.
    Unified,
    /// The target and its context, the source and its context, and the bytes.
    Peer,
    /// A `CUDA_MEMCPY2D`, or a `CUDA_MEMCPY3D`.
    Rows,
    Volume,
    /// The target, a value and a count. The second has a pitch and two counts.
    Fill,
    FillRows,
}

/// The index of each field of those two structures, in words: the memory types of the source and the target, each
/// followed by a host address and a device address, and the extents.
struct Descriptor {
    source: usize,
    target: usize,
    extents: std::ops::Range<usize>,
}

const ROWS: Descriptor = Descriptor { source: 2, target: 9, extents: 14..16 };
const VOLUME: Descriptor = Descriptor { source: 4, target: 15, extents: 22..25 };

impl Transfer {
    pub const ALL: [Self; 9] = {
        use Transfer::*;
        [ToDevice, FromDevice, OnDevice, Unified, Peer, Rows, Volume, Fill, FillRows]
    };

    fn argument_count(self) -> usize {
        match self {
            Self::Rows | Self::Volume => 1,
            Self::ToDevice | Self::FromDevice | Self::OnDevice | Self::Unified | Self::Fill => 3,
            Self::Peer | Self::FillRows => 5,
        }
    }

    /// Whether its synchronous form may return only once the GPU has done it.
    pub fn may_read_back(self) -> bool {
        matches!(self, Self::FromDevice | Self::Unified | Self::Rows | Self::Volume)
    }

    /// `None` for a fill, or a copy within the host.
    ///
    /// # Safety
    /// The words are the program's arguments for such a call. `allocations` is as for [`other_calls::memory_kind`].
    #[inline(always)]
    unsafe fn copy(self, words: &Words, allocations: u64) -> Option<(CopyKind, usize)> {
        let memory_kind = |address| other_calls::memory_kind(address, allocations);
        let (from, to, bytes) = match self {
            Self::ToDevice => (memory_kind(words[1]), MemoryKind::Device, words[2]),
            Self::FromDevice => (MemoryKind::Device, memory_kind(words[0]), words[2]),
            Self::OnDevice => (MemoryKind::Device, MemoryKind::Device, words[2]),
            Self::Unified => (memory_kind(words[1]), memory_kind(words[0]), words[2]),
            Self::Peer => (MemoryKind::Device, MemoryKind::Device, words[4]),
            // SAFETY: the caller's promise.
            Self::Rows | Self::Volume => unsafe {
                if self == Self::Rows { ROWS } else { VOLUME }.read(words[0], &memory_kind)?
            },
            Self::Fill | Self::FillRows => return None,
        };
        let kind = match (from, to) {
            (MemoryKind::Pageable, MemoryKind::Device) => CopyKind::PageableToDevice,
            (MemoryKind::Pinned, MemoryKind::Device) => CopyKind::PinnedToDevice,
            (MemoryKind::Device, MemoryKind::Pageable) => CopyKind::PageableFromDevice,
            (MemoryKind::Device, MemoryKind::Pinned) => CopyKind::PinnedFromDevice,
            (MemoryKind::Device, MemoryKind::Device) => CopyKind::OnDevice,
            _ => return None,
        };
        Some((kind, bytes))
    }
}

impl Descriptor {
    /// The source, the target and the bytes.
    ///
    /// # Safety
    /// `address` is null, or that of such a structure.
    #[inline(never)]
    unsafe fn read(
        self,
        address: usize,
        memory_kind: &dyn Fn(usize) -> MemoryKind,
    ) -> Option<(MemoryKind, MemoryKind, usize)> {
        const HOST: u32 = 1;
        const UNIFIED: u32 = 4;
        let fields = std::ptr::NonNull::new(address as *mut usize)?;
        // SAFETY: the caller's promise. Only the address that goes with a memory type is read.
        let memory = |at: usize| unsafe {
            match fields.add(at).cast::<u32>().read() {
                HOST => memory_kind(fields.add(at + 1).read()),
                UNIFIED => memory_kind(fields.add(at + 2).read()),
                _ => MemoryKind::Device,
            }
        };
        // SAFETY: as above.
        let bytes = self.extents.map(|at| unsafe { fields.add(at).read() }).fold(1, usize::saturating_mul);
        Some((memory(self.source), memory(self.target), bytes))
    }
}

/// How a copy keeps its thread, if at all. Pageable memory makes even an asynchronous one block, unless it is small and
/// goes to the device.
fn host_call(kind: CopyKind, bytes: usize, is_async: bool) -> Option<HostCall> {
    match kind {
        CopyKind::OnDevice => None,
        _ if kind.is_pageable() && bytes >= MIN_LARGE_BYTES => Some(HostCall::PageableCopy),
        CopyKind::PageableFromDevice => Some(HostCall::Wait),
        _ if is_async => None,
        _ if bytes >= MIN_LARGE_BYTES => Some(HostCall::PinnedCopy),
        _ => Some(HostCall::Wait),
    }
}

/// Makes the call by `original`.
///
/// # Safety
/// The words are the program's arguments for such a call.
#[inline(always)]
pub unsafe fn make(
    transfer: Transfer,
    is_async: bool,
    per_thread: bool,
    words: &Words,
    original: impl FnOnce() -> Status,
) -> Status {
    let described = runtime::if_active(|runtime| {
        runtime.existing_region()?;
        // SAFETY: the caller's promise.
        Some(unsafe { transfer.copy(words, runtime.host_calls.ended(HostCall::Allocation)) })
    });
    let blocks_as = described.flatten().and_then(|(kind, bytes)| host_call(kind, bytes, is_async));
    let is_marked = blocks_as.is_some_and(host_calls::begin);
    let status = original();
    if is_marked && let Some(call) = blocks_as {
        host_calls::end(call);
    }
    if let (Some(copy), Status::SUCCESS) = (described, status) {
        let stream = Stream(if is_async { words[transfer.argument_count()] } else { 0 }).explicit(per_thread);
        runtime::if_active(|runtime| count(runtime, stream, copy));
    }
    status
}

#[inline(always)]
fn count(runtime: &Runtime, stream: Stream, copy: Option<(CopyKind, usize)>) -> Option<()> {
    if is_captured(&runtime.quiesce, stream) {
        return None;
    }
    let region = runtime.existing_region()?;
    hook_cost::count_other_call();
    // It says whether the observer has asked for this thread's stack.
    let add_to = |stream: &ActiveStream| {
        if let Some((kind, bytes)) = copy {
            region.counter.add_copy(stream.device(), kind, bytes as u64);
        }
        stream.note_submission()
    };
    let mut wants_stack = other_calls::with_stream(stream, add_to);
    if wants_stack.is_none() {
        runtime::guard(|_| wants_stack = runtime.contexts.active_stream(stream).map(|it| add_to(&it)));
    }
    if wants_stack? {
        give_stack(runtime, StackRequest::Submission);
    }
    Some(())
}
