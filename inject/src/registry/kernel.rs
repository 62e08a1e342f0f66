//! A kernel in one context, and the shapes that it is launched with.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use warpmeter_proto::{KernelId, Origin, ShapeId};
use warpmeter_sass::Arch;

use super::contexts::Gpu;
use super::{Context, Module, occupancy, origin};
use crate::cuda::{Current, Function, FunctionAttribute, LaunchAttributes, Size};
use crate::lock;
use crate::monitor::Monitor;
use crate::region::Region;
use crate::sampler::{Dice, Grid, History, Slowdown};
use crate::sampling::Twins;
use crate::sampling::stopwatch::Youth;

/// The bit of a key that parts shapes made with a [`DeclaredSize`] from those made before it was known.
const DECLARED_BIT: u32 = 56;

/// Says which launches are alike: the same block and carveout, and a grid and shared memory within an eighth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShapeKey(pub u64);

impl ShapeKey {
    #[inline]
    pub fn of(size: &Size, attributes: LaunchAttributes) -> Self {
        /// A number's magnitude and its four leading bits.
        fn rounded(number: u64) -> u64 {
            let dropped = (number >> 3 | 1).ilog2();
            u64::from(dropped) << 4 | number >> dropped
        }
        // The driver refuses any launch for which these wrap.
        let ([x, y, z], [width, height, depth]) = (size.grid.map(u64::from), size.block);
        let (blocks, threads) = ((x * y).wrapping_mul(z), width.wrapping_mul(height).wrapping_mul(depth));
        let carveout = attributes.carveout.map_or(0, |percent| u64::from(percent) + 1);
        Self(carveout << 48 | u64::from(threads) << 32 | rounded(blocks) << 16 | rounded(size.shared_bytes.into()))
    }
}

pub struct Kernel {
    pub id: KernelId,
    pub symbol: Arc<str>,
    /// `None` if its loading was not seen.
    pub module: Option<Arc<Module>>,
    /// The `CUfunction`, also where the program launches a `CUkernel`.
    pub function: Function,
    pub registers: u32,
    /// Set once its code has been read, if it has one. The driver does not tell.
    declared_size: OnceLock<DeclaredSize>,
    /// Its architecture, if it may have twins at all.
    pub arch: Option<&'static Arch>,
    /// Whether it is known never to wait for other work.
    pub never_waits: Arc<AtomicBool>,
    /// Whether it is known to have no loop.
    pub runs_straight: AtomicBool,
    pub twins: Mutex<Twins>,
    slowdown: Slowdown,
    shapes: Mutex<HashMap<ShapeKey, Arc<Shape>>>,
}

/// What `__block_size__` says: the threads of a block, and the blocks of a cluster.
pub type DeclaredSize = (u32, u32);

pub struct Shape {
    /// What was known of its kernel's when it was made.
    declared_size: Option<DeclaredSize>,
    pub id: ShapeId,
    pub dice: Dice,
    pub history: Mutex<History>,
    /// A first launch finds cold caches and is always measured, so it would skew the estimate for
    /// the others. It has a record of its own.
    pub first: Option<Arc<Shape>>,
    pub was_launched: AtomicBool,
    pub youth: Youth,
    /// Its kernel's.
    pub never_waits: Arc<AtomicBool>,
}

impl Kernel {
    pub(super) fn new(monitor: &'static Monitor, context: &Context, handle: Function, _: &Current) -> Option<Self> {
        let gpu = &context.gpu;
        let known = monitor.modules.describe(handle)?;
        let loading = monitor.hazards.program_load();
        let function = if known.context.is_none() { handle.in_current_context().ok()? } else { handle };
        // Loading takes milliseconds, which must not fall between the events that time a launch.
        function.finish_loading();
        drop(loading);
        let origin = match (origin::of_symbol(&known.symbol), &known.module) {
            (Origin::Program | Origin::Nvidia, Some(module)) if module.origin != Origin::Program => module.origin,
            (by_name, _) => by_name,
        };
        if origin == Origin::Communication {
            monitor.budget.note_communication();
        }
        let region = monitor.region()?;
        let id = region.kernel(gpu.id, &known.symbol, origin)?;
        let arch = match Arch::of(gpu.capability) {
            _ if origin != Origin::Program => Err(origin::reason(origin).into()),
            None => Err(format!("its GPU is sm_{}, which has no twins", gpu.capability)),
            _ if context.id.is_none() => Err("the driver is older than CUDA 12".into()),
            _ if gpu.under_mps && !monitor.twins_under_mps => {
                Err("it runs under MPS, where twins need WARPMETER_MPS=1".into())
            }
            _ if known.module.is_none() => {
                Err(String::from("its module was loaded in a way that warpmeter does not see"))
            }
            Some(arch) => Ok(arch),
        };
        Some(Self {
            id,
            arch: arch.inspect_err(|reason| region.set_reason(id, reason)).ok(),
            symbol: known.symbol,
            module: known.module,
            function,
            registers: function.attribute(FunctionAttribute::Registers).map_or(0, |count| count as u32),
            declared_size: OnceLock::new(),
            never_waits: Arc::new(AtomicBool::new(origin == Origin::Nvidia)),
            runs_straight: AtomicBool::new(false),
            twins: Mutex::default(),
            slowdown: Slowdown::default(),
            shapes: Mutex::default(),
        })
    }

    /// Whether its handle still means this kernel. One of an unknown module is looked up afresh.
    pub(super) fn is_current(&self) -> bool {
        self.module.as_ref().is_some_and(|module| module.is_loaded())
    }

    /// `None` if the region is full.
    pub fn shape(
        &self,
        region: &Region,
        gpu: &Gpu,
        size: &Size,
        attributes: LaunchAttributes,
        _: &Current,
    ) -> Option<Arc<Shape>> {
        let declared_size = self.declared_size.get().copied();
        let size = &true_size(size, declared_size);
        let key = ShapeKey(ShapeKey::of(size, attributes).0 | u64::from(declared_size.is_some()) << DECLARED_BIT);
        if let Some(shape) = lock(&self.shapes).get(&key) {
            return Some(Arc::clone(shape));
        }
        let (blocks, warps) =
            (occupancy::blocks_per_sm(gpu, self.function, size, attributes), size.threads().div_ceil(32));
        let record = warpmeter_proto::Shape {
            kernel: self.id,
            blocks: size.blocks(),
            threads: size.threads(),
            theoretical_occupancy: blocks
                .map(|blocks| f64::from(blocks) * f64::from(warps) / f64::from(gpu.warps_per_sm)),
            limiter: blocks.filter(|_| warps > 0).map(|blocks| occupancy::limiter(gpu, self.registers, blocks, warps)),
        };
        let grid = Grid { blocks: size.blocks(), resident: u64::from(blocks.unwrap_or(1)) * u64::from(gpu.sms) };
        let add = |key| {
            let id = region.shape(key, &record)?;
            let history = History::new(grid, self.arch.is_some(), self.slowdown.clone(), region.counter.launches(id));
            Some(Shape {
                declared_size,
                id,
                dice: Dice::of((&self.symbol, key)),
                history: Mutex::new(history),
                first: None,
                was_launched: AtomicBool::new(false),
                youth: Youth::default(),
                never_waits: Arc::clone(&self.never_waits),
            })
        };
        let mut shape = add(key)?;
        shape.first = add(ShapeKey(!key.0)).map(Arc::new);
        Some(Arc::clone(lock(&self.shapes).entry(key).or_insert(Arc::new(shape))))
    }

    /// Threads look its shapes up again, if that is news.
    pub fn declare_size(&self, size: DeclaredSize) {
        if self.declared_size.set(size).is_ok() {
            super::outdate(super::Handles::Functions);
        }
    }

    /// False for a shape that was made before the kernel turned out to have a declared size.
    pub fn has_true_size(&self, shape: &Shape) -> bool {
        shape.declared_size.as_ref() == self.declared_size.get()
    }
}

impl Shape {
    /// What runs for a launch of this shape, which was given this size.
    pub fn true_size(&self, size: &Size) -> Size {
        true_size(size, self.declared_size)
    }
}

/// With a declared size, a launch need give no block, and its grid counts clusters.
fn true_size(size: &Size, declared: Option<DeclaredSize>) -> Size {
    let Some((threads, blocks)) = declared else { return *size };
    let [x, y, z] = size.grid;
    Size { grid: [x.saturating_mul(blocks), y, z], block: [threads, 1, 1], ..*size }
}
