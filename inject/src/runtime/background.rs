//! The library's thread, which offers the region to aggregators, takes their settings, and builds twins in between.
//! The process's exit finishes its work. The observer of wall time has a second thread, since a twin takes long to build.

use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use warpmeter_proto::env;

use super::{Runtime, enter_hook, guard};
use crate::config::explain_absence;
use crate::sys::{exit, process, thread};
use crate::wall_time::Observer;

/// How often absent aggregators are tried again, and settings are read.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The first intervals are shorter, so that settings that were waiting for the process soon hold.
const FIRST_INTERVAL: Duration = Duration::from_millis(4);
/// One change of settings tends to be followed by another, so they are then read more often for a while.
const INTERVAL_AFTER_CHANGE: Duration = Duration::from_millis(2);
const CHANGE_IS_RECENT_FOR: Duration = Duration::from_millis(500);
/// An aggregator's queue of connections is short. The first launch waits this long for room in each.
const FIRST_OFFER_TIMEOUT: Duration = Duration::from_millis(4);

/// Makes the first offers before it returns, so that a process that ends at once is still seen.
pub(super) fn start(runtime: &'static Runtime, region_file: OwnedFd) {
    let is_open = runtime.link.open(region_file);
    if !is_open {
        return explain_absence(format_args!("`ulimit -n` leaves it no file descriptor"));
    }
    runtime.budget.apply(&runtime.link.serve(FIRST_OFFER_TIMEOUT));
    if let Some(error) = runtime.link.why_run_is_unreachable() {
        explain_absence(format_args!("it cannot connect to `warpmeter run`: {error}"));
    }
    process::at_exit(offer_at_exit);
    exit::register_wait();
    process::at_exit(record_at_exit);

    // Without the thread, launches are still counted for the aggregators that were listening.
    thread::spawn(move || {
        let _ = catch_unwind(AssertUnwindSafe(|| run(runtime)));
        runtime.switch.turn_off();
        runtime.link.close();
    });
    // Under `--exact` the library itself keeps the GPU waiting. A launch that blocks marks its stream only when it is over.
    if !runtime.config.is_exact() && !env::is_on("CUDA_LAUNCH_BLOCKING") {
        Observer::stop_at_exit();
        thread::spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| observe(runtime))).is_err() {
                runtime.switch.turn_off();
            }
        });
    }
}

fn observe(runtime: &'static Runtime) {
    enter_hook();
    if let Some(region) = runtime.region() {
        runtime.observer(region).run(|| runtime.switch.is_on() && !thread::must_end());
    }
}

fn run(runtime: &'static Runtime) {
    // CUPTI may call the driver on this thread, and those calls are not the program's.
    enter_hook();
    let Some(region) = runtime.region() else { return };
    let (mut interval, mut last_change) = (FIRST_INTERVAL, None::<Instant>);
    while runtime.switch.is_on() && !thread::must_end() {
        let has_changed_lately = last_change.is_some_and(|time| time.elapsed() < CHANGE_IS_RECENT_FOR);
        let next = Instant::now() + if has_changed_lately { INTERVAL_AFTER_CHANGE } else { interval };
        if interval < POLL_INTERVAL && interval * 4 >= POLL_INTERVAL {
            // It takes a while, so the first settings and twins come before it.
            runtime.quiesce.gate.register_barrier();
        }
        interval = POLL_INTERVAL.min(interval * 4);
        runtime.builder.work_until(region, next);
        runtime.collector(region).record_arrived();
        (runtime.patch_imports)();
        runtime.observer(region).publish_if_blocked();
        let has_changed = runtime.budget.apply(&runtime.link.serve(Duration::ZERO));
        if has_changed {
            last_change = Some(Instant::now());
        }
        if !runtime.config.is_exact() {
            runtime.hw_counters.follow_settings(runtime.hw_parts(region));
        }
    }
}

/// In a forked child no runtime is active, so neither handler takes a lock that the child may have inherited.
extern "C" fn offer_at_exit() {
    if let Some(runtime) = Runtime::active() {
        let _ = catch_unwind(AssertUnwindSafe(|| runtime.link.offer_again()));
    }
}

extern "C" fn record_at_exit() {
    if let Some(runtime) = Runtime::active()
        && let Some(region) = runtime.existing_region()
    {
        guard(|_| runtime.collector(region).record_last_results());
    }
}
