//! What waits to be loaded into each context, and the loading itself.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use warpmeter_sass::{Decline, Variable};

use super::configuration::Changes;
use super::kernel::{Constant, State, TwinKey};
use super::shadow::Shadows;
use super::slots::SlotPool;
use super::{KernelTwins, Twin};
use crate::config::log;
use crate::driver::{self, Current, FunctionAttribute};
use crate::quiesce::{ClosedGate, Quiesce};
use crate::registry::{Context, Kernel};
use crate::shm::Region;
use crate::sys::lock;

/// At least this many retired twins are unloaded each time, which is as many as tend to be loaded.
const MIN_UNLOADS: usize = 3;

/// While it lives, [`LoadQueues::has_pending_loads`] is true.
pub(super) struct PendingLoad(Arc<AtomicUsize>);

impl Drop for PendingLoad {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

struct QueuedTwin {
    twins: Arc<KernelTwins>,
    key: TwinKey,
    _pending: PendingLoad,
}

#[derive(Default)]
pub(super) struct LoadQueue {
    twins: VecDeque<QueuedTwin>,
    pub shadows: Shadows,
    /// The twins of kernels that the program has unloaded. Unloading may wait for the GPU too.
    retired: Vec<driver::Module>,
}

/// What twins need in one context. A green context has none of its own, since what is loaded or allocated in it
/// outlives it, in the primary context.
pub struct ContextTwins {
    pub context: Arc<Context>,
    pub slots: SlotPool,
    pub(super) queue: Mutex<LoadQueue>,
    pending_loads: Arc<AtomicUsize>,
}

/// Those of all contexts.
#[derive(Default)]
pub struct LoadQueues {
    contexts: Mutex<Vec<Arc<ContextTwins>>>,
    pending_loads: Arc<AtomicUsize>,
}

impl LoadQueues {
    #[inline]
    pub fn has_pending_loads(&self) -> bool {
        self.pending_loads.load(Relaxed) != 0
    }

    pub fn add(&self, context: Arc<Context>) -> Arc<ContextTwins> {
        let (slots, queue, pending_loads) = (SlotPool::default(), Mutex::default(), Arc::clone(&self.pending_loads));
        let added = Arc::new(ContextTwins { context, slots, queue, pending_loads });
        lock(&self.contexts).push(Arc::clone(&added));
        added
    }

    /// Forgets a context that has ended, without a call of the driver.
    pub fn remove(&self, ended: &Arc<ContextTwins>) {
        lock(&self.contexts).retain(|it| !Arc::ptr_eq(it, ended));
        ended.slots.forget();
        *lock(&ended.queue) = LoadQueue::default();
    }

    /// Loads what waits in each context, at least one thing of each, until `must_stop`. The process must be quiescent.
    pub(super) fn load_all(
        &self,
        quiesce: &Quiesce,
        region: &Region,
        _: &ClosedGate<'_>,
        must_stop: impl Fn() -> bool,
    ) {
        let Some(_alive) = quiesce.teardown.hold_off() else { return };
        let contexts = lock(&self.contexts).clone();
        for it in contexts {
            if it.has_work()
                && it.context.is_alive()
                && let Ok(current) = it.context.handle.enter()
            {
                Shadows::instantiate(&it, quiesce.is_exact(), &current);
                let has_slots = it.slots.allocate(&quiesce.streams, &current);
                it.load_twins(region, has_slots, &current, &must_stop);
                it.unload_retired(&current, &must_stop);
            }
        }
    }
}

impl ContextTwins {
    pub(super) fn pending_load(&self) -> PendingLoad {
        self.pending_loads.fetch_add(1, Relaxed);
        PendingLoad(Arc::clone(&self.pending_loads))
    }

    /// Queues a twin that was requested and has now been built. One that a launch is waiting for comes first.
    pub(super) fn enqueue(
        &self,
        twins: &Arc<KernelTwins>,
        key: TwinKey,
        built: warpmeter_sass::Twin,
        is_awaited: bool,
    ) {
        // With both locked, whoever sees that it is built also finds it in the queue.
        let (mut queue, mut states) = (lock(&self.queue), twins.states());
        if matches!(states.get(&key), Some(State::Requested)) {
            states.insert(key, State::Built(Arc::new(built)));
            let queued = QueuedTwin { twins: Arc::clone(twins), key, _pending: self.pending_load() };
            if is_awaited { queue.twins.push_front(queued) } else { queue.twins.push_back(queued) }
        }
    }

    /// The original of these twins is gone. They are unloaded when others are loaded.
    pub fn retire(&self, twins: &KernelTwins) {
        let modules = twins.take_modules();
        let mut queue = lock(&self.queue);
        queue.retired.extend(modules);
        // A process may never be idle, and a queued twin keeps its module's image.
        queue.twins.retain(|queued| !std::ptr::eq(&*queued.twins, twins));
    }

    fn has_work(&self) -> bool {
        let queue = lock(&self.queue);
        !queue.twins.is_empty() || queue.shadows.has_requests() || self.slots.wants_more()
    }

    fn load_twins(
        &self,
        region: &Region,
        has_slots: driver::Result<()>,
        current: &Current,
        must_stop: impl Fn() -> bool,
    ) {
        loop {
            let Some(QueuedTwin { twins, key, .. }) = lock(&self.queue).twins.pop_front() else { break };
            let built = match twins.states().get(&key) {
                Some(State::Built(built)) => Arc::clone(built),
                _ => continue,
            };
            let started = Instant::now();
            let loaded = match has_slots {
                Ok(()) => load(&twins.kernel, key, &built, current),
                Err(status) => Err(format!("there is no memory for its results ({status})")),
            };
            match loaded {
                Ok(twin) => {
                    log!("loaded a {:?} twin in {:.1?}: {}", key.kind, started.elapsed(), twins.kernel.symbol);
                    // There may be no later moment for this. If it fails, so does the check before its launch.
                    let _ = Changes::of(&twin, &twins.kernel, &self.context.gpu).apply();
                    twins.states().insert(key, State::Loaded(Arc::new(twin)));
                }
                Err(reason) => twins.decline(region, |it| *it == key, &reason),
            }
            if must_stop() {
                break;
            }
        }
    }

    fn unload_retired(&self, current: &Current, must_stop: impl Fn() -> bool) {
        for unloaded in 1.. {
            let Some(module) = lock(&self.queue).retired.pop() else { break };
            let _ = current.unload(module);
            if unloaded >= MIN_UNLOADS && must_stop() {
                break;
            }
        }
    }
}

/// Points a twin at its original's variables, and loads it. An error is the reason for the report.
fn load(kernel: &Kernel, key: TwinKey, built: &warpmeter_sass::Twin, current: &Current) -> Result<Twin, String> {
    let original = kernel.module.as_ref().filter(|module| module.is_loaded()).ok_or("its module was unloaded")?;
    let address_of = |variable: &Variable| original.address_of(&variable.name, variable.size);
    let cubin = built.link(address_of).map_err(|reason| reason.to_string())?;
    let refused = |status| format!("the driver refused its twin ({status})");
    let module = current.load(&cubin).map_err(refused)?;

    let finish = || {
        let function = module.function(&kernel.symbol).map_err(refused)?;
        function.finish_loading();
        // A launch that needs more stack than the context has makes the driver wait and allocate.
        let stack = |function: driver::Function| {
            function.attribute(FunctionAttribute::LocalBytes).map(|bytes| bytes as usize).map_err(refused)
        };
        if stack(function)? > stack(kernel.function)?.max(current.stack_limit().map_err(refused)?) {
            return Err(String::from("it has no registers to spare, and no stack either"));
        }
        let locate = |variable: &Variable| {
            let name = variable.name.clone();
            match (module.variable(false, &name), address_of(variable)) {
                (Ok((in_twin, _)), Some(in_original)) => {
                    Ok(Constant { name, in_twin, in_original, bytes: variable.size })
                }
                _ => Err(Decline::Variable(name).to_string()),
            }
        };
        Ok(Twin {
            kind: key.kind,
            module,
            function,
            cache_preference: Default::default(),
            spills: built.spills,
            constants: built.constants().iter().map(locate).collect::<Result<_, _>>()?,
            parameter_count: built.parameter_count,
            results_offset: built.results_offset,
            counts_flops: built.counts_flops,
            invalid_reason: built.invalid_reason,
        })
    };
    let twin = finish();
    if twin.is_err() {
        let _ = current.unload(module);
    }
    twin
}
