//! What sampling keeps for each context, and the tables of contexts and streams.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use super::fetch::Fetches;
use super::pending::PendingSamples;
use super::timing::FenceTimes;
use super::{KernelState, StreamState};
use crate::budget::Budget;
use crate::driver::{self, EventPool, Function, Stream};
use crate::quiesce::Quiesce;
use crate::registry::{self, Context, Gpu, Handles, Modules};
use crate::sys::{lock, thread};
use crate::twins::{ContextTwins, LoadQueues};
use crate::wall_time::{ActiveStream, ActiveStreams};

pub struct ContextState {
    pub context: Arc<Context>,
    /// The primary context behind a green one.
    primary: Option<Arc<ContextState>>,
    /// A green context shares its primary one's.
    pub(super) twins: Arc<ContextTwins>,
    pub(super) events: Arc<EventPool>,
    pub(super) pending: Mutex<PendingSamples>,
    /// The sum of its streams' counts of pending samples, which can be read without a lock.
    pub(super) pending_count: AtomicU32,
    /// These two are used only in a context that is its own [`ContextState::owner`].
    pub(super) fetches: Mutex<Fetches>,
    pub(super) fence_times: Mutex<FenceTimes>,
    kernels: Mutex<Kernels>,
}

#[derive(Default)]
struct Kernels {
    by_handle: HashMap<Function, Arc<KernelState>>,
    /// The generation of functions in which the unloaded ones were last removed.
    generation: u64,
}

impl ContextState {
    pub(super) fn gpu(&self) -> &Gpu {
        &self.context.gpu
    }

    /// The context that owns its modules and memory. What is made in a green context outlives it, in the primary one.
    pub(super) fn owner(self: &Arc<Self>) -> &Arc<Self> {
        self.primary.as_ref().unwrap_or(self)
    }

    /// The kernel that a handle is known to mean.
    pub(super) fn kernel(&self, handle: Function) -> Option<Arc<KernelState>> {
        let (generation, mut kernels) = (registry::generation(Handles::Functions), lock(&self.kernels));
        let mut stale = Vec::new();
        if kernels.generation != generation {
            kernels.generation = generation;
            stale.extend(kernels.by_handle.extract_if(|_, it| !it.kernel.is_loaded()).map(|(_, kernel)| kernel));
        }
        let is_valid = |it: &&Arc<KernelState>| it.kernel.module.is_none() || it.kernel.is_loaded();
        let known = kernels.by_handle.get(&handle).filter(is_valid).cloned();
        drop(kernels);
        for kernel in stale {
            self.twins.retire(&kernel.twins);
        }
        known
    }

    /// Lists a kernel, unless another thread has done so meanwhile, and gives the one that is listed.
    pub(super) fn add_kernel(&self, handle: Function, new: Arc<KernelState>) -> Arc<KernelState> {
        let mut kernels = lock(&self.kernels);
        let mut add = |handle, new: Arc<KernelState>| {
            let listed = kernels.by_handle.entry(handle).or_insert_with(|| Arc::clone(&new));
            if !listed.kernel.is_loaded() {
                *listed = new;
            }
            Arc::clone(listed)
        };
        // What is launched as a `CUkernel` shows in graphs as its `CUfunction`, so it is listed under both.
        let listed = add(new.kernel.function, new);
        add(handle, listed)
    }

    /// Destroys the spare events of a green context that is about to end, which would otherwise outlive it.
    pub(super) fn destroy_events_if_green(&self, quiesce: &Quiesce) {
        if self.primary.is_some() {
            quiesce.try_alone(|| self.events.destroy_spare());
        }
    }
}

/// The handle of a default stream means another stream in each context, and the per-thread one also in each thread.
#[derive(PartialEq, Eq, Hash)]
struct StreamKey {
    handle: Stream,
    context: Option<driver::Context>,
    thread: Option<usize>,
}

#[derive(Default)]
pub struct Contexts {
    contexts: Mutex<HashMap<driver::Context, Arc<ContextState>>>,
    streams: Mutex<HashMap<StreamKey, Arc<StreamState>>>,
    pub active_streams: ActiveStreams,
}

impl Contexts {
    pub(super) fn get(&self, handle: driver::Context) -> Option<Arc<ContextState>> {
        lock(&self.contexts).get(&handle).cloned()
    }

    pub fn all(&self) -> Vec<Arc<ContextState>> {
        lock(&self.contexts).values().cloned().collect()
    }

    /// Lists a context, unless another thread has done so meanwhile, and gives the one that is listed.
    pub(super) fn add(
        &self,
        queues: &LoadQueues,
        context: Context,
        primary: Option<Arc<ContextState>>,
    ) -> Arc<ContextState> {
        let handle = context.handle;
        let new = || {
            let context = Arc::new(context);
            let twins = match &primary {
                Some(primary) => Arc::clone(&primary.twins),
                None => queues.add(Arc::clone(&context)),
            };
            let (events, pending, pending_count, fetches, fence_times, kernels) = Default::default();
            Arc::new(ContextState {
                context,
                primary,
                twins,
                events,
                pending,
                pending_count,
                fetches,
                fence_times,
                kernels,
            })
        };
        Arc::clone(lock(&self.contexts).entry(handle).or_insert_with(new))
    }

    /// The state of a stream of this context, as the calling thread means it.
    pub(super) fn stream(&self, context: Arc<ContextState>, handle: Stream) -> Arc<StreamState> {
        let key = StreamKey {
            handle,
            context: if handle.is_default() { Some(context.context.handle) } else { None },
            thread: if handle == Stream::PER_THREAD { Some(thread::number()) } else { None },
        };
        let active = self.active_streams.add(handle, &context.context);
        active.note_kernels();
        let mut streams = lock(&self.streams);
        if key.thread.is_some() {
            // The default stream of a thread that has ended is held by nobody else.
            streams.retain(|key, stream| key.thread.is_none() || Arc::strong_count(stream) > 1);
        }
        Arc::clone(streams.entry(key).or_insert_with(|| Arc::new(StreamState::new(context, handle, active))))
    }

    /// For a stream that is given other work than kernels. `None` in a context that has launched none.
    pub fn active_stream(&self, handle: Stream) -> Option<Arc<ActiveStream>> {
        if let Some(known) = self.active_streams.get(handle, registry::current_context::remembered) {
            return Some(known);
        }
        Some(self.active_streams.add(handle, &self.get(handle.context()?)?.context))
    }

    /// The program is about to destroy it.
    pub fn forget_stream(&self, handle: Stream) {
        self.active_streams.remove(handle);
        let removed = lock(&self.streams).remove(&StreamKey { handle, context: None, thread: None });
        if removed.is_some() {
            registry::invalidate(Handles::Streams);
        }
    }

    /// Forgets a context that has ended, and all that was in it, without a call of the driver.
    pub fn forget(&self, modules: &Modules, queues: &LoadQueues, budget: &Budget, handle: driver::Context) {
        let Some(ended) = lock(&self.contexts).remove(&handle) else { return };
        if ended.context.id.is_some() && ended.primary.is_none() {
            modules.context_ended(handle);
        }
        lock(&self.streams).retain(|_, stream| stream.context.context.handle != handle);
        self.active_streams.forget_context(handle);
        // Samples hold their context in turn, so they must be dropped for it to be freed.
        lock(&ended.pending).discard_all(budget);
        lock(&ended.fetches).discard_all(budget);
        if ended.primary.is_some() {
            let kernels = std::mem::take(&mut lock(&ended.kernels).by_handle);
            for kernel in kernels.values() {
                ended.twins.retire(&kernel.twins);
            }
        } else {
            queues.remove(&ended.twins);
        }
        registry::invalidate(Handles::Streams);
        registry::invalidate(Handles::Functions);
        registry::invalidate(Handles::LoadedCode);
    }
}
