//! What each launching thread keeps for itself, so that the fast path shares no memory with other threads.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use warpmeter_proto::{MAX_KERNELS, MAX_SHAPES, ShapeId, Stripe};

use super::hook_cost::HookCost;
use super::other_calls::MemoryKinds;
use super::shape_cache::ShapeCache;
use super::stream_cache::StreamCache;
use crate::budget::{self, Budget};
use crate::calls::{CallScope, KernelRole};
use crate::measure::{KernelState, Shape};
use crate::policy::{CounterRng, Draw, Plan};
use crate::quiesce::{Gate, ThreadFlag};
use crate::shm::Region;
use crate::sys::arithmetic;
use crate::sys::hint::prefetch;
use crate::sys::thread::EndHandler;

thread_local! {
    /// It has no destructor, since registering one would wait for another thread's `dlopen`. [`AT_END`] drops it.
    static THREAD: ManuallyDrop<RefCell<Option<ThreadState>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

static AT_END: EndHandler = EndHandler::new(drop_state);

extern "C" fn drop_state(_: *mut c_void) {
    // SAFETY: a thread that ends is in no hook. The cell may still be marked as borrowed, if it was cancelled in one.
    drop(unsafe { ThreadState::cell().as_ptr().replace(None) });
}

/// The fields are in this order so that those of the fast path share cache lines.
#[repr(C)]
pub struct ThreadState {
    /// Its own launch counters in the region.
    pub stripe: Stripe,
    pub gate_flag: Arc<ThreadFlag>,
    pub streams: StreamCache,
    pub shapes: ShapeCache,
    pub hook_cost: HookCost,
    pub library_call: CallScope,
    pub memory_kinds: MemoryKinds,
}

impl ThreadState {
    /// Runs `work` with this thread's state, which is made at its first launch.
    pub fn with(region: &Region, gate: &Gate, work: impl FnOnce(&mut Self)) {
        let new = || {
            AT_END.register();
            Self {
                stripe: region.counter.stripe(),
                gate_flag: gate.new_flag(),
                hook_cost: HookCost::default(),
                streams: StreamCache::default(),
                shapes: ShapeCache::new(),
                library_call: CallScope::default(),
                memory_kinds: MemoryKinds::default(),
            }
        };
        work(Self::cell().borrow_mut().get_or_insert_with(new));
    }

    /// Where this thread keeps its state.
    #[inline(always)]
    pub fn cell<'a>() -> &'a RefCell<Option<Self>> {
        // SAFETY: the cell lasts as long as its thread, and a reference to it cannot be sent to another.
        unsafe { &*THREAD.with(std::ptr::from_ref) }
    }

    #[inline(always)]
    pub fn exists() -> bool {
        Self::cell().try_borrow().map_or(true, |state| state.is_some())
    }

    /// Runs `work` with this thread's state, unless it has none or is using it.
    #[inline(always)]
    pub fn if_present<T>(work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        Self::cell().try_borrow_mut().ok()?.as_mut().map(work)
    }
}

/// A shape, as one thread launches it. Its ids are narrow so that it fits a cache line together with its key.
pub struct CachedShape {
    /// Each launch has its own draw. This generator's first is that of the next launch.
    rng: CounterRng,
    /// A launch whose draw is above this takes the fast path.
    threshold: u64,
    pub slow: Box<SlowPathState>,
    id: u32,
    /// Copies of its kernel's id and role, for launches within a library's call.
    kernel_id: u16,
    role: KernelRole,
    pub may_wait: bool,
}

const _: () = assert!(MAX_SHAPES <= u32::MAX as usize && MAX_KERNELS <= u16::MAX as usize);

/// State for the slow path only, boxed to keep the cache entry small.
pub struct SlowPathState {
    pub kernel: Arc<KernelState>,
    pub shape: Arc<Shape>,
    pub plan: Option<Plan>,
    /// Whether every launch is measured, even those that the program times.
    is_exact: bool,
}

impl CachedShape {
    /// `index` is the number of its launches so far, by any thread. Its next launch takes the slow path.
    pub fn new(kernel: Arc<KernelState>, shape: Arc<Shape>, index: u64, is_exact: bool) -> Self {
        let (id, rng, kernel_id, role) = (shape.id as u32, shape.rng.skip(index), kernel.kernel.id as u16, kernel.role);
        let slow = Box::new(SlowPathState { kernel, shape, plan: None, is_exact });
        Self { rng, threshold: u64::MAX, id, may_wait: true, kernel_id, role, slow }
    }

    #[inline(always)]
    pub fn id(&self) -> ShapeId {
        self.id as ShapeId
    }

    #[inline(always)]
    pub fn needs_slow_path(&self, budget: &Budget) -> bool {
        self.rng.draw(0).is_within(self.threshold) && self.slow.is_due(self.rng, budget)
    }

    /// Gives the draw of the launch at hand.
    #[inline(always)]
    pub fn advance(&mut self) -> Draw {
        let rng = self.rng;
        self.rng = rng.skip(1);
        rng.draw(0)
    }

    /// Starts to load the counters that its launch will change, which the driver's call gives time for.
    #[inline(always)]
    pub fn prefetch_counters(&self, stripe: &Stripe, library_call: &CallScope) {
        prefetch(stripe.launches_word(self.id()));
        if library_call.is_open() {
            library_call.prefetch_for(self.kernel_id.into(), stripe);
        }
    }

    /// Notes a launch, if the thread is within a library's call.
    #[inline(always)]
    pub fn note_in(&self, library_call: &mut CallScope) {
        if library_call.is_open() {
            library_call.note_launch(self.kernel_id.into(), self.role);
        }
    }

    /// Brings the fast path up to date with what the slow path has planned and learnt.
    pub fn follow_plan(&mut self) {
        self.may_wait = self.slow.kernel.kernel.may_wait();
        if let Some(plan) = self.slow.plan {
            self.threshold = plan.threshold();
        }
    }
}

impl SlowPathState {
    /// Most launches that are within the threshold come outside their sync slot. This spares them the slow path.
    /// The launch's draw is the first of `rng`.
    #[cold]
    fn is_due(&self, rng: CounterRng, budget: &Budget) -> bool {
        /// It is not inlined, so that none of its arithmetic moves out of the standard floating-point state.
        #[inline(never)]
        fn ask(plan: &Plan, draw: Draw, budget: &Budget) -> bool {
            plan.needs_slow_path(draw, || budget.slot_time(budget::now()))
        }
        // In an idle stream, an autotuner's events also time the host. The slow path would sample nothing here, but
        // would count against the candidates that it tries first.
        if !self.is_exact && self.shape.autotuning.is_protected(self.shape.rng.index_of(rng)) {
            return false;
        }
        let _standard = arithmetic::Standard::new();
        self.plan.as_ref().is_none_or(|plan| ask(plan, rng.draw(0), budget))
    }
}
