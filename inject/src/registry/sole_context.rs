//! Asking the driver for the current context is a third of what a launch's hook costs. A process
//! that sees one GPU, and has made no context, can have no other than that GPU's primary one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::driver::{Context, Device};

const NONE_YET: usize = 0;
const SEVERAL: usize = 1;

static SOLE: AtomicUsize = AtomicUsize::new(NONE_YET);

/// The context of any launch into a default stream that the driver accepts.
#[inline]
pub fn current() -> Option<Context> {
    match SOLE.load(Relaxed) {
        NONE_YET | SEVERAL => Context::current(),
        sole => Some(Context(sole)),
    }
}

/// The program has used a context for the first time.
pub fn note(context: Context) {
    let is_alone = |sole| [NONE_YET, context.0].contains(&sole) && Device::count() == Ok(1);
    let _ = SOLE.fetch_update(Relaxed, Relaxed, |sole| Some(if is_alone(sole) { context.0 } else { SEVERAL }));
}

/// The program is about to make a context.
pub fn rule_out() {
    SOLE.store(SEVERAL, Relaxed);
}
