//! Contexts, their GPUs and their streams.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicUsize, fence};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use warpmeter_proto::{Device, DeviceId, DriverFile, Subject};
use warpmeter_sass::Arch;

use super::{Handles, Kernel, Lane};
use crate::cuda::{self, Current, DeviceAttribute, Event, Function, Stream};
use crate::lock;
use crate::monitor::Monitor;
use crate::sampling::{Dock, Fences, Flights};

pub struct Gpu {
    pub id: DeviceId,
    pub ordinal: cuda::Device,
    pub capability: u32,
    pub sms: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub under_mps: bool,
    /// What the self-test must have passed on, if twins need one here and the driver's file is known.
    pub subject: Option<Subject>,
}

impl Gpu {
    fn describe(monitor: &'static Monitor, ordinal: cuda::Device) -> Option<Self> {
        let attribute = |attribute| ordinal.attribute(attribute).ok();
        let capability =
            attribute(DeviceAttribute::CapabilityMajor)? * 10 + attribute(DeviceAttribute::CapabilityMinor)?;
        let device = Device { uuid: ordinal.uuid().ok()?, name: ordinal.name().unwrap_or_default(), capability };
        let driver =
            Arch::of(capability).filter(|arch| arch.needs_self_test).and_then(|_| DriverFile::of_this_process());
        Some(Self {
            subject: driver.map(|driver| Subject::new(&device.name, capability, &driver)),
            id: monitor.region()?.device(&device)?,
            ordinal,
            capability,
            sms: attribute(DeviceAttribute::Sms).unwrap_or(1),
            warps_per_sm: (attribute(DeviceAttribute::ThreadsPerSm)? / 32).max(1),
            blocks_per_sm: attribute(DeviceAttribute::BlocksPerSm)?,
            registers_per_sm: attribute(DeviceAttribute::RegistersPerSm)?,
            under_mps: attribute(DeviceAttribute::MpsEnabled).is_some_and(|enabled| enabled != 0),
        })
    }
}

pub struct Context {
    pub handle: cuda::Context,
    /// `None` with a driver before CUDA 12, where a context's end cannot be checked.
    pub id: Option<u64>,
    pub gpu: Gpu,
    pub flights: Mutex<Flights>,
    pub dock: Mutex<Dock>,
    pub fences: Mutex<Fences>,
    kernels: Mutex<HashMap<Function, Arc<Kernel>>>,
    /// The generation of functions in which `kernels` was last swept.
    swept: Mutex<u64>,
    spare_events: Mutex<Vec<Event>>,
}

impl Context {
    /// Whether the events, memory and modules that the library made in it still exist.
    pub fn is_alive(&self) -> bool {
        self.id.is_some() && self.handle.id().ok() == self.id
    }

    pub fn kernel(&self, monitor: &'static Monitor, handle: Function, current: &Current) -> Option<Arc<Kernel>> {
        let generation = super::generation(Handles::Functions);
        if std::mem::replace(&mut *lock(&self.swept), generation) != generation {
            let stale: Vec<_> = lock(&self.kernels).extract_if(|_, kernel| !kernel.is_current()).collect();
            stale.iter().for_each(|(_, kernel)| lock(&self.dock).retire(lock(&kernel.twins).take_modules()));
        }
        if let Some(kernel) = lock(&self.kernels).get(&handle).filter(|it| it.module.is_none() || it.is_current()) {
            return Some(Arc::clone(kernel));
        }
        let kernel = Arc::new(Kernel::new(monitor, self, handle, current)?);
        let mut kernels = lock(&self.kernels);
        let mut settle = |handle, kernel: Arc<Kernel>| {
            let entry = kernels.entry(handle).or_insert_with(|| Arc::clone(&kernel));
            if !entry.is_current() {
                *entry = kernel;
            }
            Arc::clone(entry)
        };
        // What is launched as a `CUkernel` shows in graphs as its `CUfunction`.
        let kernel = settle(kernel.function, kernel);
        Some(settle(handle, kernel))
    }

    pub fn take_event(&self, current: &Current) -> cuda::Result<Event> {
        let spare = lock(&self.spare_events).pop();
        spare.map_or_else(|| current.create_event(), Ok)
    }

    pub fn return_events(&self, events: impl IntoIterator<Item = Event>) {
        lock(&self.spare_events).extend(events);
    }
}

/// A stream, with the context and the thread that a default stream also needs to be told apart.
type LaneKey = (Stream, Option<cuda::Context>, Option<usize>);

#[derive(Default)]
pub struct Contexts {
    contexts: Mutex<HashMap<cuda::Context, Arc<Context>>>,
    lanes: Mutex<HashMap<LaneKey, Arc<Lane>>>,
    /// Destroyed streams whose work may still run.
    draining: Mutex<Vec<Arc<Lane>>>,
    /// The streams on which a capture began and has not ended, each with its thread.
    captures: Mutex<Vec<(Stream, usize)>>,
    capture_count: AtomicUsize,
    /// Written while the program ends a context, and read by those who use one that is not theirs.
    ending: RwLock<()>,
}

impl Contexts {
    pub fn get(&self, monitor: &'static Monitor, handle: cuda::Context, current: &Current) -> Option<Arc<Context>> {
        let known = lock(&self.contexts).get(&handle).cloned();
        match known {
            Some(context) if context.id.is_none() || context.is_alive() => return Some(context),
            // It was ended by a way that has no hook, and a new one has its address.
            Some(_) => self.forget(monitor, handle),
            None => {}
        }
        super::sole_context::note(handle);
        let (flights, dock, fences, kernels, swept, spare_events) = Default::default();
        let gpu = Gpu::describe(monitor, current.device().ok()?)?;
        let context =
            Context { handle, id: handle.id().ok(), gpu, flights, dock, fences, kernels, swept, spare_events };
        Some(Arc::clone(lock(&self.contexts).entry(handle).or_insert(Arc::new(context))))
    }

    pub fn all(&self) -> Vec<Arc<Context>> {
        lock(&self.contexts).values().cloned().collect()
    }

    pub fn lane(&self, monitor: &'static Monitor, stream: Stream, thread: usize) -> Option<Arc<Lane>> {
        let handle = stream.context()?;
        let context = self.get(monitor, handle, &handle.enter().ok()?)?;
        let owner = (stream == Stream::PER_THREAD).then_some(thread);
        let mut lanes = lock(&self.lanes);
        let lane = lanes.entry((stream, stream.is_default().then_some(handle), owner));
        Some(Arc::clone(lane.or_insert_with(|| Arc::new(Lane::new(context, stream, owner)))))
    }

    /// The lanes that `wanted` picks, among those that may have work.
    pub fn busy_lanes(&self, wanted: impl Fn(&Lane) -> bool) -> Vec<Arc<Lane>> {
        let (mut lanes, draining) = (lock(&self.lanes), lock(&self.draining));
        // The default stream of a thread that has ended is held by nobody else.
        let ended = lanes.extract_if(|_, lane| {
            let is_orphan = lane.owner.is_some() && Arc::strong_count(lane) == 1;
            // The count is read without order, and the thread's last work must show.
            fence(Acquire);
            is_orphan && !lane.has_work()
        });
        ended.for_each(|(_, lane)| lane.retire());
        lanes.values().chain(&*draining).filter(|lane| lane.has_work() && wanted(lane)).cloned().collect()
    }

    /// Call it inside the gate, before the stream is destroyed.
    pub fn destroying_stream(&self, stream: Stream, thread: usize) {
        self.capture_ended(stream, thread);
        let Some(lane) = lock(&self.lanes).remove(&(stream, None, None)) else { return };
        super::outdate(Handles::Streams);
        let Some(_alive) = self.keep_alive().filter(|_| lane.context.is_alive()) else { return };
        if let Ok(current) = lane.context.handle.enter() {
            lane.fence(&current);
        }
        lane.note_destroyed();
        let mut draining = lock(&self.draining);
        draining.push(lane);
        draining.extract_if(.., |lane| lane.poll(thread) != Some(false)).for_each(|lane| lane.retire());
    }

    /// While this is false, no stream needs asking whether it is being captured.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.capture_count.load(Relaxed) != 0
    }

    pub fn capture_began(&self, stream: Stream, thread: usize) {
        let mut captures = lock(&self.captures);
        captures.push((stream, thread));
        self.capture_count.store(captures.len(), Relaxed);
    }

    pub fn capture_ended(&self, stream: Stream, thread: usize) {
        let mut captures = lock(&self.captures);
        captures.retain(|(captured, by)| *captured != stream || (stream == Stream::PER_THREAD && *by != thread));
        self.capture_count.store(captures.len(), Relaxed);
    }

    /// While the value lives, the program ends no context. `None` if it is ending one now.
    pub fn keep_alive(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.ending.try_read().ok()
    }

    /// Runs a call that may end contexts, and forgets the one that it names and any others that did end.
    pub fn may_end(&self, monitor: &Monitor, call: impl FnOnce() -> Option<cuda::Context>) {
        let _alone = self.ending.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(destroyed) = call() {
            self.forget(monitor, destroyed);
        }
        for context in self.all().iter().filter(|context| !context.is_alive()) {
            self.forget(monitor, context.handle);
        }
    }

    pub fn forget(&self, monitor: &Monitor, handle: cuda::Context) {
        let Some(context) = lock(&self.contexts).remove(&handle) else { return };
        if context.id.is_some() {
            monitor.modules.context_ended(handle);
        }
        lock(&self.lanes).retain(|_, lane| lane.context.handle != handle);
        lock(&self.draining).retain(|lane| lane.context.handle != handle);
        // These hold the context in turn.
        lock(&context.flights).abandon(monitor);
        *lock(&context.dock) = Dock::default();
        super::outdate(Handles::Streams);
        super::outdate(Handles::Functions);
    }
}
