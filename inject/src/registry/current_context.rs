//! Each thread's current context, remembered until the thread makes a call that can change it.
//!
//! A launch into a default stream belongs to the current context, and asking the driver for that would be a third of
//! what the launch's hook costs. The slow path always asks. If it ever finds that a context was changed by a way that
//! has no hook, nothing is remembered from then on.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Handles;
use crate::config::log;
use crate::driver::Context;

const UNKNOWN: Context = Context(0);

static HAS_UNSEEN_CHANGES: AtomicBool = AtomicBool::new(false);

thread_local!(static REMEMBERED: Cell<Context> = const { Cell::new(UNKNOWN) });

#[inline]
pub fn remembered() -> Option<Context> {
    match REMEMBERED.get() {
        UNKNOWN => ask_and_remember(),
        context => Some(context),
    }
}

#[cold]
fn ask_and_remember() -> Option<Context> {
    let context = Context::current();
    REMEMBERED.set(if HAS_UNSEEN_CHANGES.load(Relaxed) { UNKNOWN } else { context.unwrap_or(UNKNOWN) });
    context
}

/// Asks the driver, and checks what the thread remembers.
pub fn verified() -> Option<Context> {
    let (before, context) = (REMEMBERED.get(), ask_and_remember());
    if before != UNKNOWN && context.is_some_and(|context| context != before) {
        log!("a thread's context was changed by a call that has no hook");
        HAS_UNSEEN_CHANGES.store(true, Relaxed);
        forget();
        // This sends every other thread to the slow path, and so here.
        super::invalidate(Handles::Streams);
        super::invalidate(Handles::LoadedCode);
    }
    context
}

/// The thread has made a call that can change its context.
#[inline]
pub fn forget() {
    REMEMBERED.set(UNKNOWN);
}
