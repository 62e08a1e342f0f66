//! A region's exported counters: each device's sums, and rows for its heaviest kernels.
//!
//! Each row is a set of series, so their number is limited, for each process and for the host. The top kernels by GPU
//! time get one. With hysteresis, so that rows do not flap: a kernel keeps its row until its rank is 1.5 times the
//! limit.

use warpmeter_proto::{Exact, Origin};

use super::{KernelCopy, Region};
use crate::accounting::accumulator::Accumulator;
use crate::accounting::handover::ProcessCheckpoint;
use crate::format::names;
use crate::model::cumulative::{DeviceCounters, HOST_ROWS, KernelRow, MAX_ROWS, Sum, Sums, TOP_KERNELS, kernel_id};
use crate::model::labels::MAX_VALUE;
use crate::model::snapshot::{DeviceUse, Text, unix_nanos};

/// How the host's rows are shared out.
#[derive(Debug)]
pub struct RowBudget {
    /// How many kernels of a process on a device get a row.
    top: usize,
    /// The rows that the host has left.
    free: usize,
}

impl RowBudget {
    pub fn among<'a>(regions: impl Iterator<Item = &'a Region>) -> Self {
        let (users, taken) = regions.fold((0, 0), |(users, rows), r| (users + r.devices.len(), rows + r.rows));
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
        let by_instructions = self.time_is_unknown();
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
                kernel.is_evictable = 2 * rank >= 3 * budget.top;
                if !kernel.has_row && rank < budget.top && rows < MAX_ROWS && budget.free > 0 {
                    kernel.has_row = true;
                    rows += 1;
                    self.rows += 1;
                    budget.free -= 1;
                }
                let added = kernel.advance();
                device.sums += added;
                on_device += added;
                if kernel.has_row {
                    let row = kernel.row();
                    row.sums += added;
                    out.rows.push(row.clone());
                } else {
                    device.rest += added;
                }
            }
            device.sums += device.windows.advance(&on_device);
            (out.usage, out.sums, out.rest) = (usage(&device.name), device.sums, device.rest);
            if by_instructions {
                for sum in [Sum::Time, Sum::LaunchesWithTime, Sum::CommunicationTime] {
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
        for kernel in self.kernels.iter_mut().flatten().filter(|kernel| kernel.has_new_launches) {
            let added = kernel.advance();
            let Some(device) = &mut self.devices[kernel.record.device] else { continue };
            add(&device.name, added);
            add(&device.name, device.windows.advance(&added));
        }
    }

    /// How far it has been accumulated.
    pub fn checkpoint(&self) -> ProcessCheckpoint {
        let of_kernel =
            |kernel: &Option<Box<KernelCopy>>| kernel.as_ref().map(|k| k.accumulator.checkpoint()).unwrap_or_default();
        let Self { overhead_nanos, unlisted_launches, opaque_graph_launches, .. } = *self;
        ProcessCheckpoint {
            unix_nanos: unix_nanos(),
            overhead_nanos,
            unlisted_launches,
            opaque_graph_launches,
            kernels: self.kernels.iter().map(of_kernel).collect(),
            windows: self
                .devices
                .iter()
                .map(|it| it.as_ref().map(|it| it.windows.checkpoint).unwrap_or_default())
                .collect(),
        }
    }

    /// Leaves out what another aggregator has accumulated. Call it once the region has been read.
    pub fn resume(&mut self, checkpoint: &ProcessCheckpoint) {
        for (kernel, saved) in self.kernels.iter_mut().zip(&checkpoint.kernels) {
            if let Some(kernel) = kernel {
                kernel.accumulator = Accumulator::resume(saved);
            }
        }
        for (device, saved) in self.devices.iter_mut().zip(&checkpoint.windows) {
            if let Some(device) = device {
                device.windows.checkpoint = *saved;
            }
        }
    }

    /// Ends the rows of kernels that have fallen behind. Call it once their last counts were taken.
    pub fn end_rows(&mut self) {
        for at in &self.ranking {
            if let Some(kernel) = self.kernels[*at].as_mut().filter(|kernel| kernel.has_row && kernel.is_evictable) {
                (kernel.has_row, self.rows) = (false, self.rows - 1);
            }
        }
    }
}

impl KernelCopy {
    fn advance(&mut self) -> Sums {
        let mut added = if self.has_new_launches { self.accumulator.advance(&self.shapes) } else { Sums::default() };
        self.has_new_launches = false;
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
