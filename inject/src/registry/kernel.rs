//! A kernel in one context, and what is known of its code.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use warpmeter_proto::{KernelId, Origin};
use warpmeter_sass::DeclaredSize;

use super::{Gpu, Handles, Launchable, Module};
use crate::driver::{Function, FunctionAttribute, Size};
use crate::shm::Region;

/// What runs for a launch of this size. With a declared size, a launch need give no block, and its grid counts clusters.
pub fn true_size(size: &Size, declared: Option<DeclaredSize>) -> Size {
    let Some(DeclaredSize { threads_per_block, blocks_per_cluster }) = declared else { return *size };
    let [x, y, z] = size.grid;
    Size { grid: [x.saturating_mul(blocks_per_cluster), y, z], block: [threads_per_block, 1, 1], ..*size }
}

pub struct Kernel {
    pub id: KernelId,
    pub symbol: Arc<str>,
    pub origin: Origin,
    /// `None` if its loading was not seen.
    pub module: Option<Arc<Module>>,
    /// The `CUfunction`, also where the program launches a `CUkernel`.
    pub function: Function,
    pub registers: u32,
    /// The driver does not tell these three, so they are set once its code has been read.
    declared_size: OnceLock<DeclaredSize>,
    may_wait: AtomicBool,
    may_loop: AtomicBool,
}

impl Kernel {
    /// Lists it in the region. `None` if that is full.
    pub fn new(region: &Region, gpu: &Gpu, launchable: Launchable, function: Function, origin: Origin) -> Option<Self> {
        Some(Self {
            id: region.kernel(gpu.id, &launchable.symbol, origin)?,
            symbol: launchable.symbol,
            origin,
            module: launchable.module,
            function,
            registers: function.attribute(FunctionAttribute::Registers).map_or(0, |count| count as u32),
            declared_size: OnceLock::new(),
            may_wait: AtomicBool::new(origin != Origin::Nvidia),
            may_loop: AtomicBool::new(true),
        })
    }

    /// Whether its handle is known still to mean this kernel.
    pub fn is_loaded(&self) -> bool {
        self.module.as_ref().is_some_and(|module| module.is_loaded())
    }

    /// The `CUfunc_cache` that the program has set for it.
    pub fn cache_preference(&self, gpu: &Gpu) -> Option<i32> {
        self.module.as_ref()?.cache_preference(&self.symbol, self.function, gpu.ordinal)
    }

    /// False only if it is known never to poll for the host, a peer or another block.
    pub fn may_wait(&self) -> bool {
        self.may_wait.load(Relaxed)
    }

    /// False only if it is known to have no loop.
    pub fn may_loop(&self) -> bool {
        self.may_loop.load(Relaxed)
    }

    pub fn note_control_flow(&self, code: &warpmeter_sass::Kernel) {
        self.may_wait.store(code.may_wait(), Relaxed);
        self.may_loop.store(code.has_loop(), Relaxed);
    }

    pub fn declared_size(&self) -> Option<DeclaredSize> {
        self.declared_size.get().copied()
    }

    /// The first call makes threads look up their launches again, since those have another size than they thought.
    pub fn declare_size(&self, size: DeclaredSize) {
        if self.declared_size.set(size).is_ok() {
            super::invalidate(Handles::Functions);
        }
    }
}
