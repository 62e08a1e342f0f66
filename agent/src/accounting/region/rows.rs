//! A region's exported counters: each device's sums, and rows for its heaviest kernels.
//!
//! Each row is a set of series, so their number is limited, for each process and for the host. The top kernels by GPU
//! time get one. With hysteresis, so that rows do not flap: a kernel keeps its row until its rank is 1.5 times the
//! limit.

use std::time::{Duration, Instant};

use serde::Serialize;
use warpmeter_proto::{Exact, Origin};

use super::wall_time::kernel_times;
use super::{DeviceCopy, KernelCopy, Region};
use crate::accounting::accumulator::Accumulator;
use crate::accounting::checkpoint::{AsList, DeviceSums, RegionCheckpoint, RowSums};
use crate::format::names;
use crate::model::cumulative::{DeviceCounters, HOST_ROWS, KernelRow, MAX_ROWS, Sum, Sums, TOP_KERNELS, kernel_id};
use crate::model::labels::MAX_VALUE;
use crate::model::peaks::Peaks;
use crate::model::ratios::explained_share;
use crate::model::snapshot::{DeviceUse, Text};
use crate::model::verdict;

/// How the host's rows are shared out.
#[derive(Debug)]
pub struct RowBudget {
    /// How many kernels of a process on a device get a row.
    top: usize,
    /// The rows that the host has left.
    free: usize,
}

impl RowBudget {
    /// `retained` are the rows of processes that have ended and wait for a sink. They have an allowance of their own,
    /// so that short jobs do not take the rows of running ones.
    pub fn among<'a>(regions: impl Iterator<Item = &'a Region>, retained: usize) -> Self {
        let (users, taken) = regions.fold((0, 0), |(users, rows), r| (users + r.devices.len(), rows + r.rows));
        let taken = taken + retained.saturating_sub(HOST_ROWS);
        Self { top: (HOST_ROWS / 2 / users.max(1)).clamp(1, TOP_KERNELS), free: HOST_ROWS.saturating_sub(taken) }
    }
}

impl Region {
    /// Accumulates the launches since last time, and overwrites `counters` with those of each device.
    pub fn accumulate(
        &mut self,
        budget: &mut RowBudget,
        usage: impl Fn(&Text) -> DeviceUse,
        counters: &mut Vec<DeviceCounters>,
    ) {
        let (by_instructions, circumstances) = (self.time_is_unknown(), self.circumstances());
        let (kernels, mut ranking, mut count) = (&mut self.kernels, self.ranking.as_mut_slice(), 0);
        if kernels.iter().flatten().any(|kernel| kernel.has_new_launches) {
            self.ranking.clear();
            self.ranking
                .extend((0..kernels.len()).filter(|at| kernels[*at].as_ref().is_some_and(|k| k.estimate.launches > 0)));
            let sort_key = |kernel: &KernelCopy| (kernel.record.device, kernel.order(by_instructions));
            self.ranking.sort_unstable_by_key(|at| (kernels[*at].as_deref().map(sort_key), *at));
            ranking = &mut self.ranking;
        }

        for (index, device) in self.devices.iter_mut().enumerate() {
            let is_here = |at: &usize| kernels[*at].as_ref().is_some_and(|kernel| kernel.record.device == index);
            let own;
            (own, ranking) = ranking.split_at_mut(ranking.partition_point(is_here));
            let Some(device) = device else { continue };
            if own.is_empty() {
                continue;
            }
            if counters.len() == count {
                counters.push(DeviceCounters::default());
            }
            let out = &mut counters[count];
            out.rows.clear();
            let mut rows = own.iter().filter(|at| kernels[**at].as_ref().is_some_and(|kernel| kernel.has_row)).count();
            let mut on_device = Sums::default();
            for (rank, at) in own.iter().enumerate() {
                let Some(kernel) = &mut kernels[*at] else { continue };
                let was_retired = kernel.retired.is_some();
                let has_fallen = kernel.has_row && 2 * rank >= 3 * budget.top;
                kernel.retired = has_fallen.then(|| kernel.retired.unwrap_or_else(Instant::now));
                if !kernel.has_row && rank < budget.top && rows < MAX_ROWS && budget.free > 0 {
                    kernel.has_row = true;
                    rows += 1;
                    self.rows += 1;
                    budget.free -= 1;
                }
                if kernel.has_new_launches {
                    let added = kernel.advance(device.peaks.as_ref());
                    device.wall_time.verdict.add_kernel(&added, kernel.is_bound_by_memory);
                    device.sums += added;
                    on_device += added;
                    if kernel.has_row && !(was_retired && has_fallen) {
                        kernel.row().sums += added;
                    } else {
                        device.rest += added;
                    }
                }
                if kernel.has_row {
                    out.rows.push(kernel.row().clone());
                }
            }
            device.sums += device.windows.advance(&on_device);
            let own_kernels = || own.iter().filter_map(|at| kernels[*at].as_deref());
            let wall_time = device.wall_time.advance(kernel_times(own_kernels()), circumstances);
            device.sums += wall_time;
            // This goes by the process's whole life. In a short period, kernels that were queued earlier may be running.
            let is_unexplained = explained_share(device.sums[Sum::Time], Some(device.sums.busy_seconds())).is_some();
            if is_unexplained && own_kernels().any(KernelCopy::may_still_run) {
                device.sums.add(Sum::BusyBesideUntimedKernel, wall_time.busy_seconds());
            }
            (out.usage, out.sums, out.rest) = (usage(&device.name), device.sums, device.rest);
            if by_instructions {
                for sum in [Sum::Time, Sum::LaunchesWithTime, Sum::CommunicationTime, Sum::FlopsCoveredTime] {
                    out.sums[sum] = None;
                }
            }
            if by_instructions || self.process.exact == Some(Exact::Timing) {
                out.sums[Sum::CoveredTime] = None;
            }
            count += 1;
        }
        counters.truncate(count);
    }

    /// Accumulates the launches since last time for a process that has no series, and hands them to `add`.
    pub fn accumulate_into(&mut self, mut add: impl FnMut(&Text, Sums)) {
        let circumstances = self.circumstances();
        for kernel in self.kernels.iter_mut().flatten().filter(|kernel| kernel.has_new_launches) {
            let Some(device) = &mut self.devices[kernel.record.device] else { continue };
            let added = kernel.advance(device.peaks.as_ref());
            device.wall_time.verdict.add_kernel(&added, kernel.is_bound_by_memory);
            add(&device.name, added);
            add(&device.name, device.windows.advance(&added));
        }
        for (index, device) in self.devices.iter_mut().enumerate() {
            let Some(device) = device else { continue };
            let kernels = self.kernels.iter().flatten().filter(|kernel| kernel.record.device == index);
            let times = kernel_times(kernels.map(AsRef::as_ref));
            if times.launches > 0.0 {
                add(&device.name, device.wall_time.advance(times, circumstances));
            }
        }
    }

    /// Serialises as a [`RegionCheckpoint`], without allocating.
    pub fn checkpoint(&self) -> impl Serialize {
        let kernels = || self.kernels.iter().map(Option::as_deref);
        let devices = || self.devices.iter().map(Option::as_ref);
        let row = |(index, kernel): (usize, Option<&KernelCopy>)| {
            Some(RowSums { kernel: index, is_exported: kernel?.has_row, sums: kernel?.row.as_ref()?.sums })
        };
        let calls = |(index, kernel): (usize, Option<&KernelCopy>)| Some((index, kernel?.accumulator.calls?));
        let sums = |device: &DeviceCopy| DeviceSums {
            name: Some(device.name.clone()),
            sums: device.sums,
            rest: device.rest,
            wall_time: device.wall_time.accumulated,
        };
        RegionCheckpoint {
            kernels: AsList(move || {
                kernels().map(|kernel| AsList(move || kernel.into_iter().flat_map(|it| it.accumulator.checkpoint())))
            }),
            windows: AsList(move || devices().map(|it| it.map(|it| it.windows.checkpoint).unwrap_or_default())),
            devices: AsList(move || devices().map(move |it| it.map(sums).unwrap_or_default())),
            rows: AsList(move || kernels().enumerate().filter_map(row)),
            calls: AsList(move || kernels().enumerate().filter_map(calls)),
        }
    }

    /// Carries on from where another aggregator had got. Call it once the region has been read.
    pub fn resume(&mut self, checkpoint: &RegionCheckpoint) {
        for (kernel, saved) in self.kernels.iter_mut().zip(&checkpoint.kernels) {
            if let Some(kernel) = kernel {
                kernel.accumulator = Accumulator::resume(saved);
            }
        }
        for (index, cursor) in &checkpoint.calls {
            if let Some(Some(kernel)) = self.kernels.get_mut(*index) {
                kernel.accumulator.calls = Some(*cursor);
            }
        }
        for saved in &checkpoint.rows {
            if let Some(Some(kernel)) = self.kernels.get_mut(saved.kernel) {
                (kernel.row().sums, kernel.has_row) = (saved.sums, saved.is_exported);
            }
        }
        self.rows = self.kernels.iter().flatten().filter(|kernel| kernel.has_row).count();
        for (index, device) in self.devices.iter_mut().enumerate() {
            let Some(device) = device else { continue };
            device.windows.checkpoint = checkpoint.windows.get(index).copied().unwrap_or_default();
            let DeviceSums { name, sums, rest, wall_time } = checkpoint.devices.get(index).cloned().unwrap_or_default();
            (device.name, device.sums, device.rest) = (name.unwrap_or(device.name.clone()), sums, rest);
            device.wall_time.accumulated = wall_time;
        }
    }

    /// Ends the rows that were retired `lag` ago or earlier.
    pub fn end_rows(&mut self, lag: Duration) {
        for at in &self.ranking {
            if let Some(kernel) = &mut self.kernels[*at]
                && kernel.retired.take_if(|since| since.elapsed() >= lag).is_some()
            {
                (kernel.has_row, self.rows) = (false, self.rows - 1);
            }
        }
    }
}

impl KernelCopy {
    fn advance(&mut self, peaks: Option<&Peaks>) -> Sums {
        let mut added = self.accumulator.advance(&self.shapes, self.calls.as_deref(), peaks);
        self.has_new_launches = false;
        self.is_bound_by_memory = verdict::is_bound_by_memory(&self.work(""), peaks);
        if self.record.origin == Origin::Communication {
            added[Sum::CommunicationTime] = added[Sum::Time];
        } else if !self.origin().adds_launches() {
            (added[Sum::Launches], added[Sum::LaunchesWithTime]) = (Some(0.0), None);
        }
        added
    }

    fn row(&mut self) -> &mut KernelRow {
        self.row.get_or_insert_with(|| {
            let (id, name) = (kernel_id(&self.record.symbol).into(), names::short(&self.name, MAX_VALUE).into());
            Box::new(KernelRow { id, name, sums: Sums::default() })
        })
    }
}
