//! A region's exported counters: each device's sums, and rows for its heaviest kernels.

use warpmeter_proto::{Exact, Origin};

use super::{KernelCopy, Region};
use crate::accounting::accumulator::Accumulator;
use crate::accounting::handover::Booked;
use crate::format::names;
use crate::model::cumulative::{DeviceCounters, HOST_ROWS, KernelRow, MAX_ROWS, Sum, Sums, TOP_KERNELS, kernel_id};
use crate::model::labels::MAX_VALUE;
use crate::model::snapshot::{DeviceUse, Text, unix_nanos};

/// How the host's rows are shared out.
#[derive(Debug)]
pub struct Allowance {
    /// The kernels of a process on a device that get a row. One keeps it until it is half as far again down
    /// the ranking, so that rows do not flicker.
    top: usize,
    free: usize,
}

impl Allowance {
    pub fn among<'a>(regions: impl Iterator<Item = &'a Region>) -> Self {
        let (users, taken) = regions.fold((0, 0), |(users, rows), r| (users + r.devices.len(), rows + r.rows));
        Self { top: (HOST_ROWS / 2 / users.max(1)).clamp(1, TOP_KERNELS), free: HOST_ROWS.saturating_sub(taken) }
    }
}

impl Region {
    /// Books the launches since last time, and overwrites `counters` with those of each device.
    pub fn book(
        &mut self,
        allowance: &mut Allowance,
        usage: impl Fn(&Text) -> DeviceUse,
        counters: &mut Vec<DeviceCounters>,
    ) {
        let by_instructions = self.time_is_unknown();
        let (kernels, mut ranking, mut count) = (&mut self.kernels, self.ranking.as_mut_slice(), 0);
        if kernels.iter().flatten().any(|kernel| kernel.unbooked) {
            self.ranking.clear();
            self.ranking
                .extend((0..kernels.len()).filter(|at| kernels[*at].as_ref().is_some_and(|k| k.estimate.launches > 0)));
            let place = |kernel: &KernelCopy| (kernel.record.device, kernel.order(by_instructions));
            self.ranking.sort_unstable_by_key(|at| (kernels[*at].as_deref().map(place), *at));
            ranking = &mut self.ranking;
        }

        for (index, device) in self.devices.iter_mut().enumerate() {
            let is_here = |at: &usize| kernels[*at].as_ref().is_some_and(|kernel| kernel.record.device == index);
            let own;
            (own, ranking) = ranking.split_at_mut(ranking.partition_point(is_here));
            let Some(device) = device.as_mut().filter(|_| !own.is_empty()) else { continue };
            if counters.len() == count {
                counters.push(DeviceCounters::default());
            }
            let place = &mut counters[count];
            place.rows.clear();
            let mut rows = own.iter().filter(|at| kernels[**at].as_ref().is_some_and(|kernel| kernel.has_row)).count();
            let mut booked = Sums::default();
            for (rank, at) in own.iter().enumerate() {
                let Some(kernel) = &mut kernels[*at] else { continue };
                kernel.behind = 2 * rank >= 3 * allowance.top;
                if !kernel.has_row && rank < allowance.top && rows < MAX_ROWS && allowance.free > 0 {
                    (kernel.has_row, rows, allowance.free, self.rows) =
                        (true, rows + 1, allowance.free - 1, self.rows + 1);
                }
                let added = kernel.advance();
                device.sums += added;
                booked += added;
                if kernel.has_row {
                    let row = kernel.row();
                    row.sums += added;
                    place.rows.push(row.clone());
                } else {
                    device.rest += added;
                }
            }
            device.sums += device.windows.advance(&booked);
            (place.usage, place.sums, place.rest) = (usage(&device.name), device.sums, device.rest);
            if by_instructions {
                [Sum::Time, Sum::LaunchesWithTime, Sum::CommunicationTime]
                    .into_iter()
                    .for_each(|sum| place.sums[sum] = None);
            }
            if by_instructions || self.process.exact == Some(Exact::Timing) {
                place.sums[Sum::CoveredTime] = None;
            }
            count += 1;
        }
        counters.truncate(count);
    }

    /// Books the launches since last time for a process that has no series, and hands them to `add`.
    pub fn book_into(&mut self, mut add: impl FnMut(&Text, Sums)) {
        for kernel in self.kernels.iter_mut().flatten().filter(|kernel| kernel.unbooked) {
            let added = kernel.advance();
            let Some(device) = &mut self.devices[kernel.record.device] else { continue };
            add(&device.name, added);
            add(&device.name, device.windows.advance(&added));
        }
    }

    /// How far it has been booked.
    pub fn booked(&self) -> Booked {
        let bookmark =
            |kernel: &Option<Box<KernelCopy>>| kernel.as_ref().map(|k| k.book.checkpoint()).unwrap_or_default();
        let Self { overhead_nanos, unlisted_launches, opaque_graph_launches, .. } = *self;
        Booked {
            unix_nanos: unix_nanos(),
            overhead_nanos,
            unlisted_launches,
            opaque_graph_launches,
            kernels: self.kernels.iter().map(bookmark).collect(),
            windows: self
                .devices
                .iter()
                .map(|it| it.as_ref().map(|it| it.windows.booked).unwrap_or_default())
                .collect(),
        }
    }

    /// Leaves out what another aggregator has booked. Call it once the region has been read.
    pub fn resume(&mut self, booked: &Booked) {
        for (kernel, bookmark) in self.kernels.iter_mut().zip(&booked.kernels) {
            kernel.iter_mut().for_each(|kernel| kernel.book = Accumulator::resume(bookmark));
        }
        for (device, bookmark) in self.devices.iter_mut().zip(&booked.windows) {
            device.iter_mut().for_each(|device| device.windows.booked = *bookmark);
        }
    }

    /// Ends the rows of kernels that have fallen behind. Call it once their last counts were taken.
    pub fn end_rows(&mut self) {
        for at in &self.ranking {
            if let Some(kernel) = self.kernels[*at].as_mut().filter(|kernel| kernel.has_row && kernel.behind) {
                (kernel.has_row, self.rows) = (false, self.rows - 1);
            }
        }
    }
}

impl KernelCopy {
    fn advance(&mut self) -> Sums {
        let mut added =
            if std::mem::take(&mut self.unbooked) { self.book.advance(&self.shapes) } else { Sums::default() };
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
