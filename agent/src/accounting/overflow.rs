//! The processes that came after the limit on series was reached. Each user's are added up, and exported as one.

use std::time::Instant;

use crate::model::cumulative::{DeviceCounters, ProcessCounters, REST, Sums};
use crate::model::in_place::find_or_add;
use crate::model::snapshot::{DeviceUse, Text, Workload, unix_nanos};

/// The most devices of one user's sum. A process can claim any UUID.
const MAX_DEVICES: usize = 512;

#[derive(Debug, Default)]
pub struct Overflow {
    sums: Vec<ProcessCounters>,
    last_report: Option<Instant>,
}

impl Overflow {
    /// Carries on with the sums that another agent exported.
    pub fn resume(sums: Vec<ProcessCounters>) -> Self {
        let sums = sums.into_iter().map(|sum| ProcessCounters { predates_aggregator: true, ..sum }).collect();
        Self { sums, last_report: None }
    }

    /// A real process's instance is higher than any user's id.
    pub fn is_sum(counters: &ProcessCounters) -> bool {
        counters.instance == u64::from(counters.uid)
    }

    pub fn add(&mut self, uid: u32, workload: &Workload, device: &Text, added: Sums) {
        let new = || ProcessCounters {
            instance: uid.into(),
            uid,
            name: REST.into(),
            workload: Workload { user: workload.user.clone(), ..Workload::default() },
            running: true,
            started_unix_nanos: unix_nanos(),
            ..ProcessCounters::default()
        };
        let devices = &mut find_or_add(&mut self.sums, |sum| sum.uid == uid, new).devices;
        let is_it = |counters: &DeviceCounters| counters.usage.device == *device;
        if devices.len() < MAX_DEVICES || devices.iter().any(is_it) {
            let usage = DeviceUse { device: device.clone(), ..DeviceUse::default() };
            find_or_add(devices, is_it, || DeviceCounters { usage, ..DeviceCounters::default() }).sums += added;
        }
    }

    pub fn len(&self) -> usize {
        self.sums.len()
    }

    pub fn report(&mut self, slots: &mut [ProcessCounters]) {
        let elapsed = self.last_report.replace(Instant::now()).map(|last| last.elapsed()).unwrap_or_default();
        for (slot, sum) in slots.iter_mut().zip(&mut self.sums) {
            sum.wall_seconds += elapsed.as_secs_f64();
            slot.copy_from(sum);
        }
    }
}
