//! Contexts, their GPUs and their streams.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use warpmeter_proto::{Device, DeviceId, DriverFile, Subject};
use warpmeter_sass::Arch;

use super::{Handles, Kernel, Lane};
use crate::cuda::{self, Current, DeviceAttribute, Event, Function, Stream};
use crate::lock;
use crate::monitor::Monitor;
use crate::sampling::{Dock, Fences, Flights, Results};

pub struct Gpu {
    pub id: DeviceId,
    pub ordinal: cuda::Device,
    pub capability: u32,
    pub sms: u32,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub shared_bytes_per_sm: u32,
    /// What the driver adds to each block's.
    pub reserved_shared_bytes: u32,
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
            shared_bytes_per_sm: attribute(DeviceAttribute::SharedBytesPerSm)?,
            reserved_shared_bytes: attribute(DeviceAttribute::ReservedSharedBytes).unwrap_or(0),
            under_mps: attribute(DeviceAttribute::MpsEnabled).is_some_and(|enabled| enabled != 0),
        })
    }
}

pub struct Context {
    pub handle: cuda::Context,
    /// `None` with a driver before CUDA 12, where a context's end cannot be checked.
    pub id: Option<u64>,
    pub gpu: Gpu,
    /// The primary context behind a green one.
    primary: Option<Arc<Context>>,
    pub flights: Mutex<Flights>,
    /// These two are used only in a context that is its own [`Context::home`].
    pub results: Mutex<Results>,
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

    /// The context that owns its modules and memory. What is made in a green context outlives it, in the primary one.
    pub fn home(self: &Arc<Self>) -> &Arc<Self> {
        self.primary.as_ref().unwrap_or(self)
    }

    pub fn kernel(&self, monitor: &'static Monitor, handle: Function, current: &Current) -> Option<Arc<Kernel>> {
        let generation = super::generation(Handles::Functions);
        if std::mem::replace(&mut *lock(&self.swept), generation) != generation {
            let stale: Vec<_> = lock(&self.kernels).extract_if(|_, kernel| !kernel.is_current()).collect();
            stale.iter().for_each(|(_, kernel)| self.retire_twins(kernel));
        }
        if let Some(kernel) = lock(&self.kernels).get(&handle).filter(|it| it.module.is_none() || it.is_current()) {
            return Some(Arc::clone(kernel));
        }
        let kernel = Arc::new(Kernel::new(monitor, self, handle, current)?);
        monitor.workshop.read_declared_size(monitor, self.gpu.capability, &kernel);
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

    fn retire_twins(&self, kernel: &Kernel) {
        let modules = lock(&kernel.twins).take_modules();
        lock(&self.primary.as_deref().unwrap_or(self).dock).retire(modules);
    }

    pub fn take_event(&self, current: &Current) -> cuda::Result<Event> {
        let spare = lock(&self.spare_events).pop();
        spare.map_or_else(|| current.create_event(), Ok)
    }

    /// Puts an event behind the work that a stream has now.
    pub fn record_event(&self, stream: Stream, current: &Current) -> cuda::Result<Event> {
        let event = self.take_event(current)?;
        event.record(stream).inspect_err(|_| self.return_events([event])).map(|()| event)
    }

    /// Destroys the spare events of a green context that is about to end, which would otherwise outlive it.
    pub fn destroy_events_if_green(&self) {
        if self.primary.is_some() {
            lock(&self.spare_events).drain(..).for_each(Event::destroy);
        }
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
    /// How many calls are in progress that may end a context. Those who use one that is not theirs hold it for reading.
    ending: RwLock<usize>,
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
        let primary = match current.primary_if_green() {
            Some(primary) => Some(self.get(monitor, primary, &primary.enter().ok()?)?),
            None => None,
        };
        monitor.streams.note_current_context();
        let (flights, results, dock, fences, kernels, swept, spare_events) = Default::default();
        let (id, gpu) = (handle.id().ok(), Gpu::describe(monitor, current.device().ok()?)?);
        let context =
            Context { handle, id, gpu, primary, flights, results, dock, fences, kernels, swept, spare_events };
        Some(Arc::clone(lock(&self.contexts).entry(handle).or_insert(Arc::new(context))))
    }

    pub fn all(&self) -> Vec<Arc<Context>> {
        lock(&self.contexts).values().cloned().collect()
    }

    pub fn lane(&self, monitor: &'static Monitor, stream: Stream, thread: usize) -> Option<Arc<Lane>> {
        let handle = stream.context()?;
        let context = self.get(monitor, handle, &handle.enter().ok()?)?;
        monitor.streams.add(stream);
        let owner = (stream == Stream::PER_THREAD).then_some(thread);
        let mut lanes = lock(&self.lanes);
        if owner.is_some() {
            // The default stream of a thread that has ended is held by nobody else.
            lanes.retain(|(.., owner), lane| owner.is_none() || Arc::strong_count(lane) > 1);
        }
        let lane = lanes.entry((stream, stream.is_default().then_some(handle), owner));
        Some(Arc::clone(lane.or_insert_with(|| Arc::new(Lane::new(context, stream)))))
    }

    /// The program is about to destroy it.
    pub fn forget_stream(&self, stream: Stream) {
        if lock(&self.lanes).remove(&(stream, None, None)).is_some() {
            super::outdate(Handles::Streams);
        }
    }

    /// While the value lives, the program ends no context. `None` if it is ending one now.
    pub fn keep_alive(&self) -> Option<RwLockReadGuard<'_, usize>> {
        self.ending.try_read().ok().filter(|calls| **calls == 0)
    }

    /// Runs a call that may end contexts, and forgets the one that it names and any others that did end.
    pub fn may_end(&self, monitor: &Monitor, call: impl FnOnce() -> Option<cuda::Context>) {
        // The call may wait for the GPU, so the lock is not held across it.
        let calls = || self.ending.write().unwrap_or_else(PoisonError::into_inner);
        *calls() += 1;
        let destroyed = call();
        let mut calls = calls();
        if let Some(destroyed) = destroyed {
            self.forget(monitor, destroyed);
            monitor.streams.forget_context(destroyed);
        }
        *calls -= 1;
        // While another such call is in progress, a listed context may be one that can no longer be asked.
        if *calls == 0 {
            for context in self.all().iter().filter(|context| !context.is_alive()) {
                self.forget(monitor, context.handle);
            }
            monitor.streams.forget_ended_contexts();
        }
    }

    pub fn forget(&self, monitor: &Monitor, handle: cuda::Context) {
        let Some(context) = lock(&self.contexts).remove(&handle) else { return };
        if context.id.is_some() && context.primary.is_none() {
            monitor.modules.context_ended(handle);
        }
        lock(&self.lanes).retain(|_, lane| lane.context.handle != handle);
        if context.primary.is_some() {
            let kernels = std::mem::take(&mut *lock(&context.kernels));
            kernels.values().for_each(|kernel| context.retire_twins(kernel));
        }
        // These hold the context in turn.
        lock(&context.flights).abandon(monitor);
        lock(&context.results).abandon(monitor);
        *lock(&context.dock) = Dock::default();
        super::outdate(Handles::Streams);
        super::outdate(Handles::Functions);
    }
}
