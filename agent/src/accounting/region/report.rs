//! A region's revised totals, for reports.

use warpmeter_proto::{Counter, Exact, Origin, Sampled};

use super::stacks::Sites;
use super::wall_time::kernel_times;
use super::{DeviceCopy, KernelCopy, Region};
use crate::accounting::estimate::{self, Estimate, ShapeSamples};
use crate::accounting::flops::{self, Calls, FlopPool};
use crate::model::flops::{KernelWork, ProcessWork};
use crate::model::ratios::{self, CounterRatios, LaunchSplit};
use crate::model::snapshot::{
    Detail, DeviceUse, FlopsSource, Kernel, KernelShape, LibraryCalls, Process, Text, seconds,
};
use crate::model::totals::Totals;
use crate::model::verdict;

/// A kernel with more launches has had its chances of a sample, if the budget allowed one.
const FEW_LAUNCHES: u64 = 32;

impl Region {
    /// The process's part of a report. `usage` says what it holds on a device.
    pub fn report(
        &self,
        detail: Detail,
        wall_seconds: f64,
        running: bool,
        usage: impl Fn(&Text) -> DeviceUse,
    ) -> Process {
        let add = |keep: fn(&&KernelCopy) -> bool| {
            self.launched().filter(keep).map(KernelCopy::part).fold(Estimate::default(), Estimate::plus)
        };
        let (all, communication) = (add(|_| true), add(|k| k.record.origin == Origin::Communication));
        let (timed, covered) = (add(|k| k.estimate.nanos().is_some()), add(|k| k.estimate.has_counts()));
        let mut totals = all.totals();
        totals.launches = totals.launches.saturating_add(self.unlisted_launches);
        let by_instructions = self.time_is_unknown();
        if by_instructions {
            totals.forget_time();
        }
        let coverage_is_known =
            !by_instructions && self.opaque_graph_launches == 0 && self.process.exact != Some(Exact::Timing);
        let nanos = |estimate: Estimate| estimate.nanos().unwrap_or(0) as f64;
        let launches = LaunchSplit {
            all: totals.launches as f64,
            with_time: timed.launches as f64,
            with_only_counts: add(|k| k.estimate.has_counts() && k.estimate.nanos().is_none()).launches as f64,
        };
        let coverage = if coverage_is_known { ratios::coverage(nanos(covered), nanos(all), launches) } else { None };

        let sites = if detail == Detail::Kernels { self.stacks.sites() } else { Sites::default() };
        let usage = |index, device: &DeviceCopy| DeviceUse {
            windows: device.windows.report(),
            peaks: device.peaks.map(Box::new),
            observed: self.host_calls.map(|_| Box::new(device.wall_time.report(index, &sites))),
            ..usage(&device.name)
        };
        let devices: Vec<_> =
            self.devices.iter().enumerate().filter_map(|(index, it)| Some(usage(index, it.as_ref()?))).collect();
        let device_of = |kernel: &KernelCopy| self.device(kernel.record.device).map(|device| &*device.name);
        let works = || self.launched().filter_map(|k| Some(k.work(device_of(k)?)));
        let work = ProcessWork::of(works());
        (totals.flops, totals.requested_bytes) = (work.flops, work.requested_bytes);
        let hides_flops_coverage = by_instructions || self.opaque_graph_launches > 0;
        let flops_coverage = if hides_flops_coverage { None } else { work.coverage(self.unlisted_launches) };

        let mut process = Process {
            name: self.name.to_string(),
            running,
            quiet: self.quiet_in_full(&sites),
            waits: self.host_calls.map(|[waits, _]| waits),
            allocations: self.host_calls.map(|[_, allocations]| allocations),
            exact: self.process.exact.map(Into::into),
            wall_seconds,
            instructions_per_second: totals.per_second(Counter::WarpInstructions, wall_seconds),
            coverage,
            flop_rates: work.rates(flops_coverage, &devices, wall_seconds),
            communication_seconds: totals
                .gpu_time_seconds
                .and(communication.nanos())
                .map(|nanos| seconds(nanos as f64)),
            overhead: ratios::share(seconds(self.overhead_nanos as f64), wall_seconds),
            launches_without_time: totals.launches - timed.launches,
            unlisted_launches: self.unlisted_launches,
            opaque_graph_launches: self.opaque_graph_launches,
            hardware_counters: self.hardware_counters(wall_seconds),
            devices,
            totals: totals.without_slivers(coverage, all.occupancy_seconds()),
            ..Process::default()
        };
        process.split_time(|device| kernel_times(self.launched().filter(|kernel| device_of(kernel) == Some(device))));
        if self.launched().any(KernelCopy::may_still_run) {
            process.allow_for_untimed_kernels();
        }
        process.verdict = verdict::of_work(&process, works());
        if detail == Detail::Kernels {
            process.kernels = self.report_kernels(&sites, &process.devices, by_instructions);
            process.call_tree = self.stacks.tree();
        }
        process
    }

    /// Those that were launched, the heaviest first.
    fn report_kernels(&self, sites: &Sites, devices: &[DeviceUse], by_instructions: bool) -> Vec<Kernel> {
        let report = |index, kernel: &KernelCopy| {
            if kernel.estimate.launches == 0 {
                return None;
            }
            let device = self.device(kernel.record.device)?;
            let report = kernel.report(&device.name, self.process.exact).with_flop_rates(devices);
            Some((
                kernel.order(by_instructions),
                Kernel { captured_stacks: sites.of(Sampled::Capture(index)), ..report },
            ))
        };
        let mut kernels =
            Vec::from_iter(self.kernels.iter().enumerate().map(|(index, it)| report(index, it.as_ref()?)));
        for (shape, position) in self.shapes.iter().enumerate() {
            if let Some((kernel, at)) = *position
                && let Some((_, kernel)) = &mut kernels[kernel]
            {
                kernel.shapes[at].stacks = sites.of(Sampled::Launch(shape));
            }
        }
        let mut kernels = Vec::from_iter(kernels.into_iter().flatten());
        kernels.sort_by_key(|(order, _)| *order);
        kernels.into_iter().map(|(_, kernel)| kernel).collect()
    }
}

impl KernelCopy {
    /// Its part of its process's totals.
    fn part(&self) -> Estimate {
        let mut part = self.estimate;
        if !self.origin().adds_launches() {
            part.launches = 0;
        }
        part
    }

    /// Library calls are exact, so they take the place of a twin's estimates.
    pub(super) fn work<'a>(&self, device: &'a str) -> KernelWork<'a> {
        let calls = self.calls.as_deref();
        KernelWork {
            device,
            origin: self.origin(),
            launches: self.estimate.launches,
            gpu_seconds: self.estimate.gpu_seconds(),
            flops: calls.map(Calls::flops).or_else(|| flops::estimate(&self.shapes)),
            requested_bytes: calls.map(|calls| calls.totals.bytes).or(self.estimate.requested_bytes()),
            warp_instructions: self.estimate.counts[Counter::WarpInstructions],
            call_share: calls.map(|calls| calls.share_of(&self.shapes)),
            is_upper_bound: calls.is_some_and(|calls| calls.operation.is_upper_bound),
        }
    }

    fn report(&self, device: &str, exact: Option<Exact>) -> Kernel {
        let Estimate { counted_launches, timed_launches, .. } = self.estimate;
        let (theoretical_occupancy, limiter) = estimate::theoretical_occupancy(&self.shapes);
        let likely_reason = match (self.record.origin, exact) {
            (Origin::Nvidia | Origin::Communication, _) => "NVIDIA's own code, which is never rewritten",
            (_, Some(Exact::Timing)) => "--exact=timing measures time and occupancy, not counts",
            (_, Some(Exact::Counts)) => "no launch of it ran the counting twin to its end",
            (_, None) if self.estimate.launches > FEW_LAUNCHES => "not sampled within the budget; try --exact",
            (_, None) => "not sampled: too few launches; try --exact",
        };
        // Its theoretical occupancy also covers the shapes that have no achieved one.
        let mut totals = self.estimate.totals();
        totals.occupancy = totals.occupancy.map(|achieved| achieved.min(theoretical_occupancy.unwrap_or(1.0)));
        let work = self.work(device);
        (totals.flops, totals.requested_bytes) = (work.flops, work.requested_bytes);
        let flops_source = match self.calls {
            Some(_) if work.is_upper_bound => Some(FlopsSource::CallUpperBound),
            Some(_) => Some(FlopsSource::Call),
            None => work.flops.map(|_| FlopsSource::Twin),
        };
        let twin_pool = if self.calls.is_some() { None } else { FlopPool::of(&self.shapes) };
        let shapes = self.shapes.iter().zip(Estimate::of_each(&self.shapes));
        Kernel {
            symbol: self.record.symbol.clone(),
            name: self.name.clone(),
            device: device.to_owned(),
            origin: self.origin(),
            samples: if exact == Some(Exact::Timing) { timed_launches } else { counted_launches },
            counted_launches,
            timed_launches,
            totals,
            theoretical_occupancy,
            occupancy_limiter: limiter.map(Into::into),
            not_counted: if counted_launches == 0 {
                Some(self.reason.as_deref().unwrap_or(likely_reason).to_owned())
            } else {
                None
            },
            flops_per_second: None,
            peak_share: None,
            flops_source,
            operation: self.calls.as_ref().map(|calls| calls.operation.to_string()),
            calls: self.calls.as_deref().map(library_calls),
            shapes: shapes
                .map(|(observed, estimate)| shape(observed, estimate, twin_pool, self.calls.is_some()))
                .collect(),
            captured_stacks: Vec::new(),
        }
    }
}

fn library_calls(Calls { operation, totals }: &Calls) -> LibraryCalls {
    LibraryCalls {
        launches: totals.launches,
        kind: operation.kind.name().to_owned(),
        input_type: operation.element.name().to_owned(),
        unaligned_size: operation.unaligned_size,
    }
}

fn shape(observed: &ShapeSamples, estimate: Estimate, twin_pool: Option<FlopPool>, has_calls: bool) -> KernelShape {
    KernelShape {
        blocks: observed.shape.blocks,
        threads: observed.shape.threads,
        totals: Totals { flops: twin_pool.map(|pool| pool.total(observed)), ..estimate.totals() },
        theoretical_occupancy: observed.shape.theoretical_occupancy,
        occupancy_limiter: observed.shape.limiter.map(Into::into),
        outside_calls: has_calls && observed.shape.is_outside_calls,
        stacks: Vec::new(),
    }
}
