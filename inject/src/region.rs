//! The process's shared memory, with one record for each thing however often it is loaded.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use warpmeter_proto::{
    Counts, Device, DeviceId, Exact, KernelId, LaunchCounter, Origin, Process, Shape, ShapeId, Windows, Writer,
};

use crate::lock;
use crate::registry::ShapeKey;
use crate::sampler::{Pick, Tallies};

pub struct Region {
    pub counter: LaunchCounter,
    records: Mutex<Records>,
}

struct Records {
    writer: Writer,
    devices: HashMap<[u8; 16], DeviceId>,
    kernels: HashMap<(DeviceId, String), KernelId>,
    shapes: HashMap<(KernelId, ShapeKey), ShapeId>,
    tallies: HashMap<ShapeId, Box<Tallies>>,
    devices_of_kernels: Vec<DeviceId>,
    /// Each shape's kernel and blocks.
    sizes: Vec<(KernelId, u64)>,
}

/// The number of the record with this key, which `add` makes if there is none and there is room.
fn find_or_add<K: std::hash::Hash + Eq>(
    known: &mut HashMap<K, usize>,
    key: K,
    add: impl FnOnce() -> Option<usize>,
) -> Option<usize> {
    let id = known.get(&key).copied().or_else(add)?;
    known.insert(key, id);
    Some(id)
}

impl Region {
    pub fn create(exact: Option<Exact>) -> std::io::Result<(Self, OwnedFd)> {
        let name = std::fs::read("/proc/self/comm").unwrap_or_default();
        let (writer, file) = Writer::create(&Process {
            name: String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned(),
            started_unix_nanos: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
            exact,
        })?;
        let counter = writer.counter();
        let (devices, kernels, shapes, tallies, devices_of_kernels, sizes) = Default::default();
        let records = Records { writer, devices, kernels, shapes, tallies, devices_of_kernels, sizes };
        Ok((Self { counter, records: Mutex::new(records) }, file))
    }

    pub fn device(&self, device: &Device) -> Option<DeviceId> {
        let Records { writer, devices, .. } = &mut *lock(&self.records);
        find_or_add(devices, device.uuid, || writer.add_device(device))
    }

    pub fn kernel(&self, device: DeviceId, symbol: &str, origin: Origin) -> Option<KernelId> {
        let Records { writer, kernels, devices_of_kernels, .. } = &mut *lock(&self.records);
        let add = || writer.add_kernel(device, symbol, origin).inspect(|_| devices_of_kernels.push(device));
        find_or_add(kernels, (device, symbol.to_owned()), add)
    }

    pub fn shape(&self, key: ShapeKey, shape: &Shape) -> Option<ShapeId> {
        let Records { writer, shapes, sizes, .. } = &mut *lock(&self.records);
        let add = || writer.add_shape(shape).inspect(|_| sizes.push((shape.kernel, shape.blocks)));
        find_or_add(shapes, (shape.kernel, key), add)
    }

    pub fn set_origin(&self, kernel: KernelId, origin: Origin) {
        lock(&self.records).writer.set_origin(kernel, origin);
    }

    pub fn set_reason(&self, kernel: KernelId, reason: &str) {
        lock(&self.records).writer.set_reason(kernel, reason);
    }

    /// The launches so far of each shape on a device.
    pub fn launches_on(&self, device: DeviceId) -> HashMap<ShapeId, u64> {
        let Records { devices_of_kernels, sizes, .. } = &*lock(&self.records);
        let is_on_it = |shape: &ShapeId| devices_of_kernels[sizes[*shape].0] == device;
        (0..sizes.len()).filter(is_on_it).map(|shape| (shape, self.counter.launches(shape))).collect()
    }

    pub fn blocks_of(&self, shape: ShapeId) -> u64 {
        lock(&self.records).sizes[shape].1
    }

    /// The seconds that a launch of a shape takes, as reports and as exported counters have it. 0 if none was timed.
    pub fn times_of(&self, shape: ShapeId) -> [f64; 2] {
        let samples = lock(&self.records).writer.samples(shape).unwrap_or_default();
        let mean = samples.nanos as f64 / samples.timed.max(1) as f64;
        [mean, samples.time_weighting.map_or(mean, |it| it.recent.nanos.into())].map(|nanos| nanos * 1e-9)
    }

    pub fn set_windows(&self, device: DeviceId, windows: &Windows) {
        lock(&self.records).writer.set_windows(device, windows);
    }

    pub fn set_windows_note(&self, note: &str) {
        lock(&self.records).writer.set_windows_note(note);
    }

    /// A shape's samples either all have a pick, or none has.
    pub fn add_counts(&self, shape: ShapeId, pick: Option<Pick>, counts: Counts) {
        let Records { writer, tallies, .. } = &mut *lock(&self.records);
        writer.update_samples(shape, |samples| match pick {
            Some(pick) => tallies.entry(shape).or_default().add_counts(samples, pick, counts),
            None => samples.add_counts(counts),
        });
    }

    pub fn add_time(&self, shape: ShapeId, pick: Option<Pick>, nanos: u64, occupancy: Option<f64>) {
        let Records { writer, tallies, .. } = &mut *lock(&self.records);
        writer.update_samples(shape, |samples| match pick {
            Some(pick) => tallies.entry(shape).or_default().add_time(samples, pick, nanos, occupancy),
            None => samples.add_time(nanos, occupancy),
        });
    }
}
