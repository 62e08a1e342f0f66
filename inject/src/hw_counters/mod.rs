//! Takes rare *windows* of the GPU's hardware counters, which see all kernels, NVIDIA's included.
//!
//! A launch of the program's opens a window, and a later one closes it. If none comes, the library's thread does.
//! Between windows the counters are free for other processes and for profilers. [`crate::policy`] says when one is due,
//! and estimates the time between them.

mod session;
mod window;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use session::Session;

use crate::budget::now;
use crate::measure::{Collector, ContextState, Permits};
use crate::policy::Draw;
use crate::sys::lock;

/// What opening and closing a window need.
#[derive(Clone, Copy)]
pub struct HwParts<'a> {
    pub collector: Collector<'a>,
    pub permits: &'a Permits,
}

pub struct HwCounters {
    /// The time, as bits, before which launches have nothing to do here.
    next_check: AtomicU64,
    /// `None` until hardware counters are first asked for.
    session: Mutex<Option<Session>>,
}

impl Default for HwCounters {
    fn default() -> Self {
        Self { next_check: f64::INFINITY.to_bits().into(), session: Mutex::default() }
    }
}

impl HwCounters {
    /// Comes before a call that launches so many kernels. The caller is outside the gate, and holds no permit.
    #[inline]
    pub fn before_launch(
        &self,
        parts: HwParts<'_>,
        context: &Arc<ContextState>,
        draw: Draw,
        launches: impl Fn() -> u64,
    ) {
        let next_check = f64::from_bits(self.next_check.load(Relaxed));
        if next_check.is_finite()
            && now() >= next_check
            && let Ok(mut session) = self.session.try_lock()
            && let Some(session) = &mut *session
        {
            session.before_launch(parts, context, draw, launches());
            self.next_check.store(session.next_check().to_bits(), Relaxed);
        }
    }

    /// The library's thread calls it a few times a second.
    pub fn follow_settings(&self, parts: HwParts<'_>) {
        let (share, now) = (parts.collector.recorder.budget.hw_counters_share(), now());
        let Ok(mut session) = self.session.try_lock() else { return };
        if session.is_some() || share > 0.0 {
            let session = session.get_or_insert_with(|| Session::new(now, share));
            session.follow_settings(parts, now, share);
            self.next_check.store(session.next_check().to_bits(), Relaxed);
        }
    }

    /// Closes the window of a context that may be about to end.
    pub fn finish(&self, parts: HwParts<'_>, context: &ContextState) {
        if let Some(session) = &mut *lock(&self.session) {
            session.finish(parts, context);
        }
    }
}
