//! Finds the samples that have ended, and has their results fetched and recorded.
//!
//! It runs on the program's threads, within their launches, waits and queries, since no call of the driver is safe
//! while the process exits. Results that are already on their way need no such call, so any thread may record those.

use std::sync::Arc;
use std::time::Duration;

use super::pending::PendingSamples;
use super::{ContextState, Contexts, Recorder};
use crate::config::Config;
use crate::driver::{ResultSlot, Status};
use crate::quiesce::{self, Activity, GRACE, Quiesce};
use crate::sys::lock;
use crate::twins::Faults;

/// How long the end of the process waits for copies of results, which can be queued behind the program's.
const LAST_RESULTS_TIMEOUT: Duration = Duration::from_millis(10);
/// The same for a call that may end a context. A server may release a reference to one with each request.
const CONTEXT_RESULTS_TIMEOUT: Duration = Duration::from_millis(2);
/// How long `--exact` waits for another thread that is collecting in the same context.
const EXACT_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Collector<'a> {
    pub config: &'a Config,
    pub quiesce: &'a Quiesce,
    pub contexts: &'a Contexts,
    pub faults: &'a Faults,
    pub recorder: Recorder<'a>,
}

impl Collector<'_> {
    /// Takes the samples of a context as far as they have come, and says whether any moved on.
    pub fn collect(&self, context: &Arc<ContextState>) -> bool {
        self.collect_within(context, if self.config.is_exact() { EXACT_LOCK_TIMEOUT } else { GRACE })
    }

    pub(super) fn collect_all(&self) -> bool {
        self.contexts.all().iter().fold(false, |has_moved, context| self.collect(context) | has_moved)
    }

    /// The same, except in a context where another thread is collecting.
    pub(super) fn collect_all_without_waiting(&self) -> bool {
        let contexts = self.contexts.all();
        contexts.iter().fold(false, |has_moved, context| self.collect_within(context, Duration::ZERO) | has_moved)
    }

    /// `timeout` is for the context's lock, whose holder may be blocked in the driver.
    fn collect_within(&self, context: &Arc<ContextState>, timeout: Duration) -> bool {
        let owner = context.owner();
        let has_recorded = owner.fetches.try_lock().is_ok_and(|mut it| it.record_arrived(&self.recorder, owner));
        let mut pending = None;
        quiesce::spin_then_wait(timeout, || {
            pending = context.pending.try_lock().ok();
            Activity::idle_if(pending.is_some())
        });
        let (Some(mut pending), Some(_alive)) = (pending, self.quiesce.teardown.hold_off()) else {
            return has_recorded;
        };
        let before = pending.len();
        if before == 0 {
            return has_recorded;
        }
        // A context that has faulted does not even give its id. Its samples will never end, and nothing may wait for them.
        if !context.context.is_alive() {
            self.give_up(&mut pending, context.context.handle.id().err());
            return true;
        }

        // A stream finishes its launches in order, so one that is not done answers for the rest.
        let (mut busy_streams, mut index) = (Vec::new(), 0);
        while let Some(sample) = pending.kernels.get(index) {
            let stream = Arc::clone(&sample.stream);
            if busy_streams.contains(&Arc::as_ptr(&stream)) {
                index += 1;
                continue;
            }
            match sample.end.is_done() {
                Ok(false) => busy_streams.push(Arc::as_ptr(&stream)),
                Ok(true) => {
                    if let Some(sample) = pending.kernels.remove(index) {
                        sample.complete(&self.recorder);
                        stream.note_sample_ended();
                    }
                }
                Err(status) => self.give_up(&mut pending, Some(status)),
            }
        }
        pending.graphs.collect(&self.recorder);
        has_recorded || pending.len() < before
    }

    fn give_up(&self, pending: &mut PendingSamples, error: Option<Status>) {
        if let Some(fault) = error.filter(|it| it.is_fault()) {
            self.faults.report(&self.recorder.budget.settings, fault, &pending.twin_symbols());
        }
        pending.discard_all(self.recorder.budget);
    }

    /// For `--exact`: collects until `is_done`, and says whether that came in time.
    fn collect_until(&self, mut is_done: impl FnMut() -> bool) -> bool {
        self.quiesce.wait_for_exact(|| self.collect_all(), || Activity::idle_if(is_done()))
    }

    /// Whether this many more launches can be measured. `--exact` waits until they can.
    pub(super) fn await_room(&self, context: &ContextState, launches: usize) -> bool {
        let has_room = || lock(&context.pending).has_room(launches);
        has_room() || self.config.is_exact() && self.collect_until(has_room)
    }

    /// `--exact` waits for a slot as long as any is on its way back.
    pub(super) fn take_slot(&self, context: &Arc<ContextState>) -> Option<ResultSlot> {
        let mut slot = context.twins.slots.take();
        if slot.is_none() && self.config.is_exact() {
            self.collect_until(|| {
                let (pending, fetches) = (lock(&context.pending), lock(&context.owner().fetches));
                slot = context.twins.slots.take();
                slot.is_some() || fetches.is_empty() && !pending.holds_slots() || !context.context.is_alive()
            });
        }
        slot
    }

    /// Records the results that have arrived in any context. It makes no call of the driver.
    pub fn record_arrived(&self) {
        self.await_arrivals(Duration::ZERO, false);
    }

    /// The same, with a short wait for those that are on their way. It is for the end of the process.
    pub fn record_last_results(&self) {
        self.await_arrivals(LAST_RESULTS_TIMEOUT, false);
    }

    /// With `only_urgent`, it waits only for shapes' very first launches, and for launches under `--exact`. Outside
    /// `--exact`, it does so once.
    pub(super) fn await_arrivals(&self, timeout: Duration, only_urgent: bool) {
        let contexts = self.contexts.all();
        let have_arrived = quiesce::spin_then_wait(timeout, || {
            let mut have_all_arrived = true;
            for context in &contexts {
                have_all_arrived &= context.fetches.try_lock().is_ok_and(|mut fetches| {
                    fetches.record_arrived(&self.recorder, context);
                    if only_urgent { !fetches.has_urgent() } else { fetches.is_empty() }
                });
            }
            Activity::idle_if(have_all_arrived)
        });
        if only_urgent && !have_arrived && !self.config.is_exact() {
            contexts.iter().filter_map(|context| context.fetches.try_lock().ok()).for_each(|mut it| it.note_late());
        }
    }

    /// Reads the last results of a context that may be about to end. Only `--exact` waits for its kernels.
    pub fn finish(&self, context: &Arc<ContextState>) {
        self.collect(context);
        if self.config.is_exact() {
            self.collect_until(|| lock(&context.pending).len() == 0);
        }
        self.await_arrivals(if self.config.is_exact() { LAST_RESULTS_TIMEOUT } else { CONTEXT_RESULTS_TIMEOUT }, false);
        context.destroy_events_if_green(self.quiesce);
    }

    /// A call of the program's has shown that a kernel faulted, and that may have been a twin.
    pub fn report_fault(&self, fault: Status) {
        for context in self.contexts.all() {
            let symbols = lock(&context.pending).twin_symbols();
            self.faults.report(&self.recorder.budget.settings, fault, &symbols);
        }
    }
}
