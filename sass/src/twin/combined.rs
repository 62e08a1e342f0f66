//! The combined twin, which gives both counts and a time for a launch whose length is unknown.
//!
//! It holds three copies of the code. Blocks choose between the first two as in a partial twin:
//!
//! ```text
//! probed      the counting twin's, for a few blocks
//! timed       the timing twin's, for all others
//! unprobed    the original's, for probed lanes that have run too long while diverged
//! ```
//!
//! The launch may take hours, and probes must not multiply that. So at each loop's backward branch,
//! probed lanes that have run for too long mark the counts as invalid, and jump to the
//! same branch in another copy. This is on-stack replacement, and needs no translation of state:
//! all copies keep the kernel's values in the same registers and stack frames.
//!
//! Lanes can reconverge only at one and the same instruction. So only a whole warp goes to the
//! timed copy. Diverged lanes go to the unprobed one, which sends them back to the probed copy at
//! every instruction where they may have to meet the others: see rejoining.rs.
//!
//! Kernels that wait for other blocks, have warpgroup instructions, call a separately compiled function, or have a
//! divergent loop within a loop get no combined twin. Their first launch is only timed.

use super::counting::CountingProbes;
use super::partial::PartialProbes;
use super::probes::{Probes, Resources};
use super::rejoining::Rejoining;
use super::timing::TimingProbes;
use super::{assemble, copies};
use crate::cubin::Cubin;
use crate::decline::{Decline, Result};
use crate::isa::Class;
use crate::kernel::{Hazards, Kernel};

/// Writes the three copies into `cubin`.
pub(super) fn build(
    kernel: &Kernel,
    hazards: &Hazards,
    max_registers: u32,
    max_probed_nanos: u32,
    cubin: &mut Cubin,
) -> Result<Resources> {
    let (function, rejoining) = (&kernel.functions[0], Rejoining::of(kernel));
    check(kernel, &rejoining)?;
    let (counting, mut resources) = CountingProbes::plan_with_limit(kernel, hazards, max_registers, max_probed_nanos)?;
    let (mut timing, mut for_timing) = TimingProbes::plan(kernel, hazards, resources.registers)?;
    timing.is_combined = true;
    if for_timing.stack.is_some() && resources.stack.is_none() {
        return Err(Decline::Unsupported("its copies would differ in their stacks"));
    }
    resources.registers = resources.registers.max(for_timing.registers);
    // What one copy has in flight, a probe in another may have to wait for.
    resources.borrowed.append(&mut for_timing.borrowed);
    for_timing.borrowed.clone_from(&resources.borrowed);

    let partial = PartialProbes::new(kernel, counting, true);
    let probed = assemble::rewrite(kernel, 0, &partial, hazards, &resources, cubin)?;
    let mut append = |probes: &dyn Probes, resources| {
        let mut version = kernel.cubin.clone();
        let layout = assemble::rewrite(kernel, 0, probes, hazards, resources, &mut version)?;
        copies::append(kernel, version, cubin).map(|start| (start, layout))
    };
    let (timed_start, timed) = append(&timing, &for_timing)?;
    let (unprobed_start, unprobed) = append(&rejoining, &resources)?;

    let mut branches = vec![(partial.skip_branch_index(), timed_start)];
    for index in function.loops().map(|body| *body.end()) {
        // The probe ends with the branch for diverged lanes, and then that for a whole warp.
        branches.push((probed.positions[index] - 2, unprobed_start + unprobed.starts[index]));
        branches.push((probed.positions[index] - 1, timed_start + timed.starts[index]));
    }
    for &index in &rejoining.points {
        branches.push((unprobed_start + unprobed.positions[index] - 1, probed.starts[index]));
    }
    for (source, target) in branches {
        copies::set_branch(kernel, cubin, source, target)?;
    }
    Ok(resources)
}

fn check(kernel: &Kernel, rejoining: &Rejoining<'_>) -> Result<()> {
    let function = &kernel.functions[0];
    let reason = if kernel.arch.needs_self_test {
        "the self-test has no combined twin"
    } else if kernel.may_wait() || kernel.instructions().any(|it| it.opcode.name.starts_with("UCGABAR")) {
        "its blocks may wait for each other, so the probed ones would slow the timed ones"
    } else if kernel.has(Class::Warpgroup) || kernel.has(Class::SetMaxRegisters) {
        "its warpgroups must keep to one copy of the code"
    } else if kernel.calls_driver {
        "the driver's functions may overwrite the counters"
    } else if function.loops().any(|body| function.block_probes[*body.end()].is_none()) {
        "one of its loops ends where no probe can be"
    } else if rejoining.may_recur() {
        "diverged lanes could not stay away from the probes of one of its loops"
    } else {
        return Ok(());
    };
    Err(Decline::Unsupported(reason))
}
