//! What sampling keeps for each kernel, and for each *shape*: the launches of a kernel that have about the same size.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use warpmeter_proto::ShapeId;
use warpmeter_sass::DeclaredSize;

use super::autotuning::AutotuningGuard;
use crate::calls::{KernelRole, SizeClass};
use crate::driver::{Current, LaunchAttributes, Size};
use crate::policy::{CounterRng, Grid, History, KernelHistory};
use crate::registry::{Gpu, Kernel, occupancy, true_size};
use crate::shm::Region;
use crate::stacks::Thinning;
use crate::sys::lock;
use crate::twins::KernelTwins;

/// The bit of a key that parts shapes made with a [`DeclaredSize`] from those made before it was known.
const DECLARED_BIT: u32 = 56;
const SIZE_CLASS_SHIFT: u32 = u64::BITS - SizeClass::BITS;

/// Says which launches are alike: the same block, carveout and [`SizeClass`], and a grid and shared memory within an
/// eighth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShapeKey(pub u64);

impl ShapeKey {
    #[inline]
    pub fn of(size: &Size, attributes: LaunchAttributes, size_class: SizeClass) -> Self {
        /// A number's magnitude and its four leading bits.
        fn rounded(number: u64) -> u64 {
            let dropped = (number >> 3 | 1).ilog2();
            u64::from(dropped) << 4 | number >> dropped
        }
        // The driver refuses any launch for which these wrap.
        let ([x, y, z], [width, height, depth]) = (size.grid.map(u64::from), size.block);
        let (blocks, threads) = ((x * y).wrapping_mul(z), width.wrapping_mul(height).wrapping_mul(depth));
        let carveout = attributes.carveout.map_or(0, |percent| u64::from(percent) + 1);
        let sizes = u64::from(threads) << 32 | rounded(blocks) << 16 | rounded(size.shared_bytes.into());
        Self(size_class.bits() << SIZE_CLASS_SHIFT | carveout << 48 | sizes)
    }
}

pub struct KernelState {
    pub kernel: Arc<Kernel>,
    pub role: KernelRole,
    pub(super) twins: Arc<KernelTwins>,
    history: KernelHistory,
    /// Which of its sampled launches get a stack, and which of its captured ones.
    pub launch_stacks: Thinning,
    pub capture_stacks: Thinning,
    shapes: Mutex<HashMap<ShapeKey, Arc<Shape>>>,
}

pub struct Shape {
    pub id: ShapeId,
    pub kernel: Arc<Kernel>,
    pub rng: CounterRng,
    size_class: SizeClass,
    /// What was known of its kernel's `__block_size__` when it was made.
    pub(super) declared_size: Option<DeclaredSize>,
    /// A first launch finds cold caches and is always measured, so it would skew the estimate for the others. It is
    /// recorded as a shape of its own.
    pub(super) first_launch: Option<Arc<Shape>>,
    pub autotuning: AutotuningGuard,
    was_launched: AtomicBool,
    history: Mutex<History>,
}

impl KernelState {
    pub(super) fn new(twins: KernelTwins) -> Self {
        let (kernel, twins) = (Arc::clone(&twins.kernel), Arc::new(twins));
        Self {
            role: KernelRole::of(&kernel.symbol),
            kernel,
            twins,
            history: KernelHistory::default(),
            launch_stacks: Thinning::default(),
            capture_stacks: Thinning::default(),
            shapes: Mutex::default(),
        }
    }

    /// For a graph's node whose call is unknown: the class of most launches that are like it in all else. It then
    /// shares their times.
    pub fn likeliest_size_class(&self, region: &Region, size: &Size, attributes: LaunchAttributes) -> SizeClass {
        // Only NVIDIA's kernels are launched by those calls, and others may have very many shapes to search.
        if self.twins.arch.is_some() {
            return SizeClass::default();
        }
        let shapes = lock(&self.shapes);
        let alike = shapes.iter().filter(|(key, shape)| **key == ShapeKey::of(size, attributes, shape.size_class));
        let commonest = alike.max_by_key(|(key, shape)| (region.counter.launches(shape.id), key.0));
        commonest.map_or_else(SizeClass::default, |(_, shape)| shape.size_class)
    }

    /// The shape of a launch, which is listed in the region if it is new. `None` if the region is full.
    pub fn shape(
        &self,
        region: &Region,
        gpu: &Gpu,
        size: &Size,
        attributes: LaunchAttributes,
        size_class: SizeClass,
        _: &Current,
    ) -> Option<Arc<Shape>> {
        let (kernel, declared_size) = (&self.kernel, self.kernel.declared_size());
        let size = &true_size(size, declared_size);
        let key =
            ShapeKey(ShapeKey::of(size, attributes, size_class).0 | u64::from(declared_size.is_some()) << DECLARED_BIT);
        if let Some(shape) = lock(&self.shapes).get(&key) {
            return Some(Arc::clone(shape));
        }
        let resident = occupancy::blocks_per_sm(gpu, kernel, kernel.function, size, attributes);
        let warps = size.threads().div_ceil(32);
        let record = warpmeter_proto::Shape {
            kernel: kernel.id,
            blocks: size.blocks(),
            threads: size.threads(),
            theoretical_occupancy: resident
                .map(|blocks| f64::from(blocks) * f64::from(warps) / f64::from(gpu.warps_per_sm)),
            limiter: match resident {
                Some(blocks) if warps > 0 => Some(occupancy::limiter(gpu, kernel.registers, blocks, warps)),
                _ => None,
            },
            is_outside_calls: size_class == SizeClass::default(),
        };
        let grid = Grid { blocks: size.blocks(), resident: u64::from(resident.unwrap_or(1)) * u64::from(gpu.sms) };
        let add = |key: ShapeKey| {
            let id = region.shape(key.0, &record)?;
            let (has_twins, launches) = (self.twins.arch.is_some(), region.counter.launches(id));
            Some(Shape {
                id,
                kernel: Arc::clone(kernel),
                rng: CounterRng::keyed((&kernel.symbol, key)),
                size_class,
                declared_size,
                first_launch: None,
                autotuning: AutotuningGuard::default(),
                was_launched: AtomicBool::new(false),
                history: Mutex::new(History::new(grid, has_twins, self.history.clone(), launches)),
            })
        };
        let mut shape = add(key)?;
        shape.first_launch = add(ShapeKey(!key.0)).map(Arc::new);
        Some(Arc::clone(lock(&self.shapes).entry(key).or_insert(Arc::new(shape))))
    }
}

impl Shape {
    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.history)
    }

    /// The record for the shape's very first launch. Only the first call gets it.
    pub(super) fn take_first_launch(&self) -> Option<&Arc<Shape>> {
        let was_launched = self.was_launched.swap(true, Relaxed);
        if was_launched { None } else { self.first_launch.as_ref() }
    }

    /// What runs for a launch of this shape that was given this size.
    pub fn true_size(&self, size: &Size) -> Size {
        true_size(size, self.declared_size)
    }
}
