//! A kernel's twins, from the order to the launch.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warpmeter_sass::{Arch, Kind};

use super::workshop::Order;
use super::{Target, bars, loads};
use crate::cuda::{self, Current, Function, FunctionAttribute};
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::registry::{Context, Gpu, Kernel, Module, occupancy};

/// The largest image whose twin is made while the program waits, outside `--exact`.
const SMALL_IMAGE: usize = 1 << 20;

const SIZE_UNKNOWN: &str = "it was launched before its `__block_size__` was known";
const NEVER_IDLE: &str =
    "its twin was not loaded in time, since that is safe only while the process has no work on any GPU";

/// What the program may have set on the original.
const MIRRORED: [FunctionAttribute; 8] = [
    FunctionAttribute::SharedMemoryMode,
    FunctionAttribute::MaxDynamicSharedBytes,
    FunctionAttribute::SharedCarveout,
    FunctionAttribute::NonPortableCluster,
    FunctionAttribute::ClusterWidth,
    FunctionAttribute::ClusterHeight,
    FunctionAttribute::ClusterDepth,
    FunctionAttribute::ClusterScheduling,
];

/// Which twin a launch needs. Launches that allow more registers can have faster ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub kind: Kind,
    /// The most registers with which as many blocks fit on an SM as of the original.
    pub same_blocks: u32,
    /// The most for a kernel whose blocks never wait for each other.
    pub fewer_blocks: u32,
}

/// A twin that the driver has loaded.
pub struct Twin {
    pub kind: Kind,
    pub module: cuda::Module,
    pub function: Function,
    /// Whether it is slower for want of registers.
    pub borrows: bool,
    /// `__constant__` data to copy before each launch: to, from, and how many bytes.
    pub constants: Vec<[u64; 3]>,
    pub constant_names: Vec<String>,
    pub parameters: usize,
    pub results_offset: usize,
    pub why_spoiled: &'static str,
}

pub enum State {
    Ordered,
    Made(Arc<warpmeter_sass::Twin>),
    Loaded(Arc<Twin>),
    /// With the module of a twin that was loaded before it was found wanting.
    Declined(Option<cuda::Module>),
}

#[derive(Default)]
pub struct Twins(HashMap<Key, State>);

impl Twins {
    pub fn get(&self, key: Key) -> Option<&State> {
        self.0.get(&key)
    }

    pub fn set(&mut self, key: Key, state: State) {
        self.0.insert(key, state);
    }

    pub fn has_loaded(&self, kind: Kind) -> bool {
        !self.loaded(kind).is_empty()
    }

    fn loaded(&self, kind: Kind) -> Vec<Arc<Twin>> {
        let twins = self.0.values().filter_map(|state| if let State::Loaded(twin) = state { Some(twin) } else { None });
        twins.filter(|twin| twin.kind == kind).cloned().collect()
    }

    /// The modules to unload, now that the original is gone.
    pub fn take_modules(&mut self) -> Vec<cuda::Module> {
        self.0.drain().filter_map(|(_, state)| state.module()).collect()
    }
}

impl State {
    fn module(&self) -> Option<cuda::Module> {
        match self {
            Self::Loaded(twin) => Some(twin.module),
            Self::Declined(module) => *module,
            Self::Ordered | Self::Made(_) => None,
        }
    }
}

/// Gives up on the twins that `which` picks, and says why.
pub fn decline(monitor: &'static Monitor, kernel: &Kernel, which: impl Fn(&Key) -> bool, reason: &str) {
    for (key, state) in lock(&kernel.twins).0.iter_mut().filter(|(key, _)| which(key)) {
        *state = State::Declined(state.module());
        log!(monitor, "no {:?} twin, since {reason}: {}", key.kind, kernel.symbol);
        if let Some(region) = monitor.region().filter(|_| key.kind == Kind::Counting || monitor.exact.is_some()) {
            region.set_reason(kernel.id, reason);
        }
    }
}

/// How long a launch may wait for its twin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    Exact,
    /// A moment, and only for a small kernel.
    Start,
    /// Not at all: a later launch will have it.
    Later,
}

pub enum Found {
    Ready(Arc<Twin>),
    Coming,
    /// It is made, but the process has long had no moment at which to load it.
    Blocked,
    Declined,
}

impl Found {
    pub fn ready(self) -> Option<Arc<Twin>> {
        if let Self::Ready(twin) = self { Some(twin) } else { None }
    }
}

pub fn find(target: &Target<'_>, kind: Kind, urgency: Urgency, current: &Current) -> Found {
    look(target, kind, urgency, current).unwrap_or(Found::Declined)
}

pub fn is_small(module: &Module) -> bool {
    module.image.len() <= SMALL_IMAGE
}

impl Key {
    /// `resident` is the warps that an SM holds of the original, and `least` those that it must hold of a counting twin
    /// that never waits.
    fn new(kind: Kind, arch: &Arch, kernel: &Kernel, resident: u32, least: u32) -> Self {
        let most_useful = kernel.registers + warpmeter_sass::Kernel::MOST_EXTRA_REGISTERS + 8;
        let most = |warps| arch.registers_for(warps).min(most_useful);
        let fewer_blocks = most(if kind == Kind::Counting { least.min(resident) } else { resident });
        Self { kind, same_blocks: most(resident), fewer_blocks }
    }
}

/// Makes a counting twin that suits any launch of a small kernel, and says whether there is one to load.
pub fn make_for_any_launch(monitor: &'static Monitor, context: &Arc<Context>, kernel: &Arc<Kernel>) -> bool {
    const LARGEST_BLOCK: u32 = 1024 / 32;
    let (Some(arch), Some(region)) = (kernel.arch, monitor.region()) else { return false };
    if bars::turn_away_kernel(monitor, region, &context.gpu, kernel, Kind::Counting) {
        return false;
    }
    let resident = occupancy::warps_by_registers(&context.gpu, kernel.registers);
    let key = Key::new(Kind::Counting, arch, kernel, resident, LARGEST_BLOCK);
    order(monitor, context, kernel, vec![key], Urgency::Start);
    matches!(lock(&kernel.twins).get(key), Some(State::Made(_)))
}

/// Has those twins made that nobody has asked for yet.
fn order(
    monitor: &'static Monitor,
    context: &Arc<Context>,
    kernel: &Arc<Kernel>,
    mut keys: Vec<Key>,
    urgency: Urgency,
) {
    {
        let mut twins = lock(&kernel.twins);
        keys.retain(|key| match twins.get(*key) {
            None => true,
            // Another thread is making it. `--exact` cannot go on without, so it makes its own.
            Some(state) => urgency == Urgency::Exact && matches!(state, State::Ordered),
        });
        keys.iter().for_each(|key| twins.set(*key, State::Ordered));
    }
    if !keys.is_empty() {
        let (context, kernel) = (Arc::clone(context.home()), Arc::clone(kernel));
        monitor.workshop.order(monitor, Order { context, kernel, keys, urgency });
    }
}

fn look(target: &Target<'_>, kind: Kind, urgency: Urgency, _: &Current) -> Option<Found> {
    let Target { monitor, kernel, launch, .. } = *target;
    let (arch, context) = (kernel.arch?, &target.lane.context);
    if urgency == Urgency::Start && !is_small(kernel.module.as_ref()?) {
        return Some(Found::Coming);
    }
    let blocks = occupancy::blocks_per_sm(&context.gpu, kernel.function, &launch.size, launch.attributes)?;
    let warps = launch.size.threads().div_ceil(32);
    let least = if launch.attributes.needs_residency { blocks * warps } else { warps };
    let key_of = |kind| Key::new(kind, arch, kernel, blocks * warps, least);
    let key = key_of(kind);
    let fits = |twin: &Twin| {
        let may_have_fewer = key.fewer_blocks != key.same_blocks && kernel.never_waits.load(Relaxed);
        let fitted = copy_configuration(kernel, &context.gpu, twin.function)
            .ok()
            .and_then(|()| occupancy::blocks_per_sm(&context.gpu, twin.function, &launch.size, launch.attributes));
        fitted.is_some_and(|fitted| fitted == blocks || fitted < blocks && may_have_fewer)
    };

    if !kernel.has_true_size(target.shape) {
        target.region.set_reason(kernel.id, SIZE_UNKNOWN);
        return None;
    }

    // A twin that was made for other launches saves a load, and there may be no moment for one.
    let is_loaded = matches!(lock(&kernel.twins).get(key), Some(State::Loaded(_)));
    let others = if is_loaded { Vec::new() } else { lock(&kernel.twins).loaded(kind) };
    let substitute = others.into_iter().filter(|twin| fits(twin)).min_by_key(|twin| twin.borrows);
    if substitute.as_ref().is_some_and(|twin| !twin.borrows || urgency == Urgency::Start) {
        return substitute.map(Found::Ready);
    }

    let mut keys = vec![key];
    if urgency == Urgency::Later && kind != Kind::Partial {
        // The other kind will be wanted too, and unpacking the image is most of the work.
        let other = if kind == Kind::Timing { Kind::Counting } else { Kind::Timing };
        if !lock(&kernel.twins).has_loaded(other) {
            keys.push(key_of(other));
        }
    }
    order(monitor, context, kernel, keys, urgency);
    if !kernel.has_true_size(target.shape) {
        return Some(Found::Coming);
    }
    let is_made = || matches!(lock(&kernel.twins).get(key), Some(State::Made(_)));
    match urgency {
        Urgency::Exact if is_made() => _ = loads::wait_and_load(monitor),
        Urgency::Start if is_made() => _ = loads::try_now(monitor),
        _ => {}
    }
    let is_waiting = is_made();
    if is_waiting && kind != Kind::Timing {
        target.region.set_reason(kernel.id, monitor.hazards.why_untracked().unwrap_or(NEVER_IDLE));
    }
    let is_blocked = is_waiting && monitor.loads.is_always_busy();

    let twin = match lock(&kernel.twins).get(key)? {
        State::Loaded(twin) => Arc::clone(twin),
        _ if substitute.is_some() => return substitute.map(Found::Ready),
        State::Ordered | State::Made(_) => return Some(if is_blocked { Found::Blocked } else { Found::Coming }),
        State::Declined(_) => return None,
    };
    if !fits(&twin) {
        decline(monitor, kernel, |it| *it == key, "its twin does not fit on an SM as the original does");
        return None;
    }
    Some(Found::Ready(twin))
}

/// Gives a twin all that the program may have set on the original.
fn copy_configuration(kernel: &Kernel, gpu: &Gpu, twin: Function) -> cuda::Result<()> {
    for attribute in MIRRORED {
        match kernel.function.attribute(attribute) {
            Ok(value) if twin.attribute(attribute) != Ok(value) => twin.set_attribute(attribute, value)?,
            _ => {}
        }
    }
    let module = kernel.module.as_ref();
    let preference = module.and_then(|module| module.cache_preference(&kernel.symbol, kernel.function, gpu.ordinal));
    preference.map_or(Ok(()), |preference| twin.set_cache_preference(preference))
}
