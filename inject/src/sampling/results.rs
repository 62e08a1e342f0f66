//! Brings twins' results to the host without touching the program's streams.
//!
//! A copy in the program's stream would queue behind other streams' copies, and hold up all that follows it. So the
//! copy starts only once the host has seen the twin end, in a stream of the library's own. That stream waits for
//! nothing else, so it cannot hold up another that shares its hardware queue.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use super::flights::UNREAD;
use super::landing::Ticket;
use super::twins::Twin;
use crate::cuda::{self, Current, ResultSlot, Stream};
use crate::lock;
use crate::monitor::Monitor;
use crate::quiesce::{self, Activity};
use crate::registry::{Context, Kernel};
use crate::system::process;

/// The fewest slots that a context has. They take 4 MiB on the GPU, and as much on the host.
const MIN_SLOTS: usize = 64;
/// How long the end of a context or of the process waits for copies.
pub const LAST_RESULTS_TIMEOUT: Duration = Duration::from_millis(10);

/// A twin that has ended, and whose results are on their way.
pub struct Fetch {
    pub kernel: Arc<Kernel>,
    pub ticket: Ticket,
    pub twin: Arc<Twin>,
    pub slot: ResultSlot,
    /// The nanoseconds between its events.
    pub elapsed: u64,
}

/// Those of one context.
#[derive(Default)]
pub struct Results {
    stream: Option<Stream>,
    fetching: VecDeque<Fetch>,
    free: Vec<ResultSlot>,
    /// One slot of each allocation, which keeps its pinned memory mapped until the context has ended.
    pinned: Vec<ResultSlot>,
    allocated: usize,
    wanted: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    All,
    /// A shape's very first launch, and every launch under `--exact`.
    Unpicked,
}

impl Results {
    pub fn take_slot(&mut self) -> Option<ResultSlot> {
        self.free.pop()
    }

    /// No stream may have work left that writes it.
    pub fn return_slot(&mut self, slot: ResultSlot) {
        self.free.push(slot);
    }

    /// Asks for at least this many slots at the next load, and says whether there are fewer now.
    pub fn want_slots(&mut self, count: usize) -> bool {
        if self.allocated < count {
            self.wanted = self.wanted.max(count.next_power_of_two());
        }
        self.allocated < count
    }

    pub fn lacks_slots(&self) -> bool {
        self.allocated < self.wanted
    }

    pub fn is_fetching(&self) -> bool {
        !self.fetching.is_empty()
    }

    /// The context must be current.
    pub fn fetch(&mut self, monitor: &Monitor, fetch: Fetch) {
        if self.stream.is_some_and(|stream| fetch.slot.fetch(stream).is_ok()) {
            UNREAD.fetch_add(1, Relaxed);
            self.fetching.push_back(fetch);
        } else {
            fetch.ticket.forfeit(monitor);
            self.free.push(fetch.slot);
        }
    }

    /// Books the results that have arrived, and says whether any had. It makes no call of the driver.
    pub fn land(&mut self, monitor: &'static Monitor, context: &Context) -> bool {
        let before = self.fetching.len();
        while let Some(Fetch { kernel, ticket, twin, slot, elapsed }) = self.fetching.front()
            && let Some(results) = slot.read()
        {
            ticket.land(monitor, context, kernel, *elapsed, Some((twin, results)));
            UNREAD.fetch_sub(1, Relaxed);
            self.free.extend(self.fetching.pop_front().map(|fetch| fetch.slot));
        }
        self.fetching.len() < before
    }

    /// The context has ended.
    pub fn abandon(&mut self, monitor: &Monitor) {
        self.fetching.iter().for_each(|fetch| fetch.ticket.forfeit(monitor));
        UNREAD.fetch_sub(self.fetching.len(), Relaxed);
        *self = Self::default();
    }
}

/// Makes room for twins' results. It may wait for the GPU, so the process must be quiescent.
pub fn allocate(monitor: &Monitor, context: &Context, current: &Current) -> cuda::Result<()> {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| process::at_exit(land_at_exit));

    let (has_stream, missing) = {
        let results = lock(&context.results);
        (results.stream.is_some(), results.wanted.max(MIN_SLOTS).saturating_sub(results.allocated))
    };
    if !has_stream {
        let stream = current.create_stream()?;
        monitor.streams.add(stream);
        lock(&context.results).stream = Some(stream);
    }
    if missing > 0 {
        let slots = ResultSlot::allocate(missing, current);
        let mut results = lock(&context.results);
        results.wanted = 0;
        let slots = slots?;
        results.pinned.extend(slots.first().cloned());
        results.free.extend(slots);
        results.allocated += missing;
    }
    Ok(())
}

/// Books what has arrived in any context, and waits at most `timeout` for more. It makes no call of the driver.
pub fn await_arrivals(monitor: &'static Monitor, timeout: Duration, which: Which) {
    let contexts = monitor.contexts.all();
    let is_awaited = |fetch: &Fetch| which == Which::All || fetch.ticket.pick.is_none();
    let has_arrived = |context: &Arc<Context>| {
        let Ok(mut results) = context.results.try_lock() else { return false };
        results.land(monitor, context);
        !results.fetching.iter().any(is_awaited)
    };
    let poll = || Activity::idle_if(contexts.iter().filter(|context| !has_arrived(context)).count() == 0);
    if !quiesce::spin(timeout.min(quiesce::GRACE), poll) {
        quiesce::wait(timeout.saturating_sub(quiesce::GRACE), poll);
    }
}

extern "C" fn land_at_exit() {
    if let Some(monitor) = Monitor::started() {
        crate::hooks::guard(|_| await_arrivals(monitor, LAST_RESULTS_TIMEOUT, Which::All));
    }
}
