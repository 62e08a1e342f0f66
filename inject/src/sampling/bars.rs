//! What keeps a twin from running that could: the settings, earlier faults, and a GPU that is not yet trusted.

use warpmeter_sass::Kind;

use super::Target;
use crate::monitor::Monitor;
use crate::region::Region;
use crate::registry::{Gpu, Kernel};

/// Whether the settings let twins of this kind run.
pub fn allows(monitor: &Monitor, kind: Kind) -> bool {
    monitor.budget.settings().metrics.is_none_or(|it| if kind == Kind::Timing { it.timing } else { it.counts })
}

/// Says whether this launch must do without this twin, and puts the reason in the report.
pub fn turn_away(target: &Target<'_>, kind: Kind) -> bool {
    turn_away_kernel(target.monitor, target.region, &target.lane.context.gpu, target.kernel, kind)
}

/// The same for any launch of a kernel.
pub fn turn_away_kernel(monitor: &Monitor, region: &Region, gpu: &Gpu, kernel: &Kernel, kind: Kind) -> bool {
    // A kernel that can have no twin keeps the reason for that.
    let Some(arch) = kernel.arch else { return false };
    let verdict = || gpu.subject.and_then(|it| monitor.budget.settings().verdicts.passed(it));
    let passed = if arch.needs_self_test { verdict() } else { Some(true) };
    let reason = if passed.is_none() {
        Some("its GPU and driver have yet to pass the self-test, which `warpmeter doctor` runs")
    } else if passed == Some(false) {
        Some("its GPU and driver failed the self-test, and `warpmeter doctor` says how")
    } else if let Some(reason) = monitor.faults.reason_against(kernel) {
        Some(reason)
    } else if monitor.budget.settings().skips(&kernel.symbol) {
        Some("it was left alone, as `warpmeter set skip=` asked")
    } else if allows(monitor, kind) {
        return false;
    } else {
        (kind != Kind::Timing).then_some("counts were turned off by `warpmeter set metrics=`")
    };
    reason.inspect(|reason| region.set_reason(kernel.id, reason));
    true
}
