//! The memory that one launch of a twin writes, and its way to the host.
//!
//! The host's side is a mapping of our own, pinned for the driver. It stays readable after the driver has shut down,
//! and its last word shows whether a copy has arrived. So reading results takes no call of the driver.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use warpmeter_sass::results;

use super::calls::call;
use super::table::table;
use super::{Current, Result, Status, Stream};

/// The last word of the results, which no twin writes, and which is therefore 0 once it has been copied.
const FLAG_OFFSET: usize = results::BYTES - size_of::<u64>();
const NOT_ARRIVED: u64 = u64::MAX;

/// It must outlive the context in which it was pinned.
#[derive(Debug)]
struct HostMemory {
    start: usize,
    bytes: usize,
}

impl HostMemory {
    fn new(bytes: usize) -> Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::POPULATE);
        // SAFETY: a new mapping touches no memory that is in use, and the advice changes none of its bytes.
        unsafe {
            let start = mm::mmap_anonymous(ptr::null_mut(), bytes, access, flags).map_err(|_| Status::OUT_OF_MEMORY)?;
            // Copy-on-write after a fork would part the pages that the GPU writes from those that we read.
            let _ = mm::madvise(start, bytes, Advice::LinuxDontFork);
            Ok(Self { start: start as usize, bytes })
        }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: no slot is left that points into the mapping.
        let _ = unsafe { mm::munmap(self.start as *mut _, self.bytes) };
    }
}

#[derive(Clone, Debug)]
pub struct ResultSlot {
    pub device: u64,
    host: usize,
    _memory: Arc<HostMemory>,
}

impl ResultSlot {
    /// The device's memory is freed with the context. Keep one of the slots until then, since the host's is pinned.
    pub fn allocate(count: usize, _: &Current) -> Result<Vec<Self>> {
        let memory = Arc::new(HostMemory::new(count * results::BYTES)?);
        let device: u64 = call!(out => cuMemAlloc_v2(out, memory.bytes))?;
        if let Err(status) = call!(cuMemHostRegister_v2(memory.start as *mut _, memory.bytes, 0)) {
            let _ = call!(cuMemFree_v2(device));
            return Err(status);
        }
        let slot = |offset: usize| Self {
            device: device + offset as u64,
            host: memory.start + offset,
            _memory: Arc::clone(&memory),
        };
        Ok((0..memory.bytes).step_by(results::BYTES).map(slot).collect())
    }

    pub fn clear(&self, stream: Stream) -> Result<()> {
        call!(cuMemsetD32Async(self.device, 0, results::BYTES / 4, stream))
    }

    fn flag(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned, and lies in the mapping that `self` keeps.
        unsafe { AtomicU64::from_ptr((self.host + FLAG_OFFSET) as *mut u64) }
    }

    /// Starts to copy the results of a twin that has ended. The flag is a second copy, and so arrives last.
    pub fn fetch(&self, stream: Stream) -> Result<()> {
        self.flag().store(NOT_ARRIVED, Relaxed);
        call!(cuMemcpyDtoHAsync_v2(self.host, self.device, FLAG_OFFSET, stream))?;
        let (host, device) = (self.host + FLAG_OFFSET, self.device + FLAG_OFFSET as u64);
        call!(cuMemcpyDtoHAsync_v2(host, device, size_of::<u64>(), stream))
    }

    /// The results, if those of the latest [`ResultSlot::fetch`] have arrived.
    pub fn read(&self) -> Option<&[u64; results::WORDS]> {
        if self.flag().load(Acquire) == NOT_ARRIVED {
            return None;
        }
        // SAFETY: the copy is over, and nothing writes the slot until it is fetched again.
        Some(unsafe { &*(self.host as *const [u64; results::WORDS]) })
    }
}
