//! The memory that a context's twins write their results to, and the stream in which those are copied to the host.

use std::sync::Mutex;

use crate::driver::{self, Current, ResultSlot, Stream};
use crate::quiesce::Streams;
use crate::sys::lock;

/// The fewest slots that a context has. They take 4 MiB on the GPU, and as much on the host.
const MIN_SLOTS: usize = 64;

#[derive(Default)]
pub struct SlotPool(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    stream: Option<Stream>,
    free: Vec<ResultSlot>,
    /// One slot of each allocation, which keeps its pinned memory mapped until the context has ended.
    pinned: Vec<ResultSlot>,
    allocated: usize,
    wanted: usize,
}

impl SlotPool {
    pub fn take(&self) -> Option<ResultSlot> {
        lock(&self.0).free.pop()
    }

    pub fn has_free(&self) -> bool {
        !lock(&self.0).free.is_empty()
    }

    /// No stream may have work left that writes it.
    pub fn give_back(&self, slot: ResultSlot) {
        lock(&self.0).free.push(slot);
    }

    /// The library's own stream, once there are slots.
    pub fn stream(&self) -> Option<Stream> {
        lock(&self.0).stream
    }

    /// Asks for at least this many slots at the next load, and says whether there are fewer now.
    pub fn request(&self, count: usize) -> bool {
        let mut pool = lock(&self.0);
        let has_fewer = pool.allocated < count;
        if has_fewer {
            pool.wanted = pool.wanted.max(count.next_power_of_two());
        }
        has_fewer
    }

    pub(super) fn wants_more(&self) -> bool {
        let pool = lock(&self.0);
        pool.allocated < pool.wanted
    }

    /// Makes what is missing. That may wait for the GPU, so the process must be quiescent.
    pub(super) fn allocate(&self, streams: &Streams, current: &Current) -> driver::Result<()> {
        if self.stream().is_none() {
            let stream = current.create_stream()?;
            streams.add(stream);
            lock(&self.0).stream = Some(stream);
        }
        let missing = {
            let pool = lock(&self.0);
            pool.wanted.max(MIN_SLOTS).saturating_sub(pool.allocated)
        };
        if missing > 0 {
            let slots = ResultSlot::allocate(missing, current);
            let mut pool = lock(&self.0);
            pool.wanted = 0;
            let slots = slots?;
            pool.pinned.push(slots[0].clone());
            pool.free.extend(slots);
            pool.allocated += missing;
        }
        Ok(())
    }

    /// The context has ended.
    pub(super) fn forget(&self) {
        *lock(&self.0) = Pool::default();
    }
}
