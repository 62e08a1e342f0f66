//! A kernel's twins, from the order to the launch.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warpmeter_sass::Kind;

use super::workshop::Order;
use super::{Target, dock};
use crate::cuda::{self, Current, Function, FunctionAttribute};
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::registry::Kernel;

/// The largest image whose twin is made while the program waits, outside `--exact`.
const SMALL_IMAGE: usize = 1 << 20;

/// What the program may have set on the original.
const MIRRORED: [FunctionAttribute; 7] = [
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
    /// `__constant__` data to copy before each launch: to, from, and how many bytes.
    pub constants: Vec<[u64; 3]>,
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

fn look(target: &Target<'_>, kind: Kind, urgency: Urgency, _: &Current) -> Option<Found> {
    let Target { monitor, kernel, launch, .. } = *target;
    let (arch, context) = (kernel.arch?, &target.lane.context);
    if urgency == Urgency::Start && kernel.module.as_ref()?.image.len() > SMALL_IMAGE {
        return Some(Found::Coming);
    }
    let (blocks, warps) = (kernel.function.blocks_per_sm(&launch.size)?, launch.size.threads().div_ceil(32));
    let most =
        |warps| arch.registers_for(warps).min(kernel.registers + warpmeter_sass::Kernel::MOST_EXTRA_REGISTERS + 8);
    let key = |kind| {
        let same_blocks = most(blocks * warps);
        Key {
            kind,
            same_blocks,
            fewer_blocks: if kind != Kind::Counting || launch.cooperative { same_blocks } else { most(warps) },
        }
    };

    // Both kinds will be wanted, and unpacking the image is most of the work.
    let both = urgency == Urgency::Later && kind != Kind::Partial;
    let kinds = if both { &[Kind::Counting, Kind::Timing][..] } else { &[kind] };
    let mut keys: Vec<_> = kinds.iter().copied().map(key).collect();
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
        let order = Order { context: Arc::clone(context), kernel: Arc::clone(kernel), keys };
        if urgency == Urgency::Later { monitor.workshop.order(order) } else { monitor.workshop.make(monitor, &order) }
    }
    let key = key(kind);
    let is_made = matches!(lock(&kernel.twins).get(key), Some(State::Made(_)));
    if is_made && !dock::load_waiting(monitor, context, urgency) && kind != Kind::Timing {
        target.region.set_reason(kernel.id, "its twin was not loaded, since the GPU was not known to be idle in time");
    }

    let twin = match lock(&kernel.twins).get(key)? {
        State::Loaded(twin) => Arc::clone(twin),
        State::Ordered | State::Made(_) => return Some(Found::Coming),
        State::Declined(_) => return None,
    };
    let strict = key.fewer_blocks == key.same_blocks || !kernel.never_waits.load(Relaxed);
    let fits = mirror_attributes(kernel.function, twin.function).is_ok()
        && twin.function.blocks_per_sm(&launch.size) >= Some(if strict { blocks } else { 1 });
    if !fits {
        decline(monitor, kernel, |it| *it == key, "its twin does not fit on an SM as the original does");
    }
    fits.then_some(Found::Ready(twin))
}

fn mirror_attributes(original: Function, twin: Function) -> cuda::Result<()> {
    for attribute in MIRRORED {
        match original.attribute(attribute) {
            Ok(value) if twin.attribute(attribute) != Ok(value) => twin.set_attribute(attribute, value)?,
            _ => {}
        }
    }
    Ok(())
}
