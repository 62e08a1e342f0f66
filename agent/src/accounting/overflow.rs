//! The processes that came after the limit on series was reached. Each user's are added up, and exported as one.

use crate::model::cumulative::{DeviceCounters, ProcessCounters, REST, Sums};
use crate::model::in_place::find_or_add;
use crate::model::snapshot::{DeviceUse, Text, Workload, seconds, unix_nanos};

/// The most devices of one user's sum. A process can claim any UUID.
const MAX_DEVICES: usize = 512;

#[derive(Debug, Default)]
pub struct Overflow(Vec<ProcessCounters>);

impl Overflow {
    pub fn add(&mut self, uid: u32, workload: &Workload, device: &Text, added: Sums) {
        let new = || ProcessCounters {
            // A real process's instance is a time in microseconds, so this cannot collide with one.
            instance: uid.into(),
            uid,
            name: REST.into(),
            workload: Workload { user: workload.user.clone(), ..Workload::default() },
            running: true,
            started_unix_nanos: unix_nanos(),
            ..ProcessCounters::default()
        };
        let devices = &mut find_or_add(&mut self.0, |sum| sum.uid == uid, new).devices;
        let is_it = |counters: &DeviceCounters| counters.usage.device == *device;
        if devices.len() < MAX_DEVICES || devices.iter().any(is_it) {
            let usage = DeviceUse { device: device.clone(), ..DeviceUse::default() };
            find_or_add(devices, is_it, || DeviceCounters { usage, ..DeviceCounters::default() }).sums += added;
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn report(&mut self, slots: &mut [ProcessCounters]) {
        for (slot, sum) in slots.iter_mut().zip(&mut self.0) {
            sum.wall_seconds = seconds(unix_nanos().saturating_sub(sum.started_unix_nanos) as f64);
            let (mut devices, own) = (std::mem::take(&mut slot.devices), std::mem::take(&mut sum.devices));
            devices.clone_from(&own);
            *slot = ProcessCounters { devices, ..sum.clone() };
            sum.devices = own;
        }
    }
}
