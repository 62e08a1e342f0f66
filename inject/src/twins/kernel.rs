//! The twins of one kernel, each in one of four states: requested, built, loaded or declined.

use std::collections::HashMap;
use std::sync::atomic::AtomicI32;
use std::sync::{Arc, Mutex, MutexGuard};

use warpmeter_sass::{Arch, Kind};

use crate::config::log;
use crate::driver::{self, Function};
use crate::registry::Kernel;
use crate::shm::Region;
use crate::sys::lock;

/// Which twin a launch needs. Launches that allow more registers can have faster ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TwinKey {
    pub kind: Kind,
    /// The most registers with which as many blocks fit on an SM as of the original.
    pub(super) max_registers: u32,
    /// The most if the kernel's blocks never wait for each other, so that fewer may fit.
    pub(super) max_registers_if_independent: u32,
}

impl TwinKey {
    /// `resident` is the warps that an SM holds of the original. `min_resident` is those that it must hold of a
    /// counting twin whose blocks never wait.
    pub(super) fn new(kind: Kind, arch: &Arch, kernel: &Kernel, resident: u32, min_resident: u32) -> Self {
        let max_useful = kernel.registers + warpmeter_sass::Kernel::MAX_EXTRA_REGISTERS + 8;
        let registers_for = |warps| arch.max_registers_for(warps).min(max_useful);
        let needed = if kind == Kind::Counting { min_resident.min(resident) } else { resident };
        Self { kind, max_registers: registers_for(resident), max_registers_if_independent: registers_for(needed) }
    }
}

/// A `__constant__` variable, which is copied from the original's module before each launch of a twin.
pub struct Constant {
    pub name: String,
    pub in_twin: u64,
    pub in_original: u64,
    pub bytes: u64,
}

/// A twin that the driver has loaded.
pub struct Twin {
    pub kind: Kind,
    pub(super) module: driver::Module,
    pub function: Function,
    /// The `CUfunc_cache` that it has been given, which the driver does not tell. It starts with none, which is 0.
    pub(super) cache_preference: AtomicI32,
    /// Whether it is slower because it had to spill registers.
    pub(super) spills: bool,
    pub constants: Vec<Constant>,
    /// How many parameters the original has. The address for the results comes after them.
    pub parameter_count: usize,
    /// The offset of that last parameter, where all are passed in one buffer.
    pub results_offset: usize,
    /// The reason to report if its counts are marked as invalid.
    pub invalid_reason: &'static str,
    pub counts_flops: bool,
}

pub(super) enum State {
    Requested,
    Built(Arc<warpmeter_sass::Twin>),
    Loaded(Arc<Twin>),
    /// With the module of a twin that was declined after it had been loaded.
    Declined(Option<driver::Module>),
}

impl State {
    fn module(&self) -> Option<driver::Module> {
        match self {
            Self::Loaded(twin) => Some(twin.module),
            Self::Declined(module) => *module,
            Self::Requested | Self::Built(_) => None,
        }
    }
}

pub struct KernelTwins {
    pub kernel: Arc<Kernel>,
    /// Its architecture, if it may have twins at all.
    pub arch: Option<&'static Arch>,
    /// Under `--exact`, the report gives the reason for any twin that is declined. Otherwise only for a counting one.
    is_exact: bool,
    states: Mutex<HashMap<TwinKey, State>>,
}

impl KernelTwins {
    pub fn new(kernel: Arc<Kernel>, arch: Option<&'static Arch>, is_exact: bool) -> Self {
        Self { kernel, arch, is_exact, states: Mutex::default() }
    }

    pub(super) fn states(&self) -> MutexGuard<'_, HashMap<TwinKey, State>> {
        lock(&self.states)
    }

    pub(super) fn is_built(&self, key: TwinKey) -> bool {
        matches!(self.states().get(&key), Some(State::Built(_)))
    }

    pub(super) fn loaded(&self, kind: Kind) -> Vec<Arc<Twin>> {
        let of_kind = |state: &State| match state {
            State::Loaded(twin) if twin.kind == kind => Some(Arc::clone(twin)),
            _ => None,
        };
        self.states().values().filter_map(of_kind).collect()
    }

    pub fn has_loaded(&self, kind: Kind) -> bool {
        self.states().iter().any(|(key, state)| key.kind == kind && matches!(state, State::Loaded(_)))
    }

    pub(super) fn has_built(&self, kind: Kind) -> bool {
        self.states().iter().any(|(key, state)| key.kind == kind && matches!(state, State::Built(_)))
    }

    /// Whether twins of this kind have been requested, and all are still to be built or loaded.
    pub(super) fn awaits_first(&self, kind: Kind) -> bool {
        let states = self.states();
        let mut of_kind = states.iter().filter(|(key, _)| key.kind == kind).peekable();
        of_kind.peek().is_some() && of_kind.all(|(_, state)| matches!(state, State::Requested | State::Built(_)))
    }

    /// Forgets all twins, now that the original is gone, and gives their modules to be unloaded.
    pub(super) fn take_modules(&self) -> Vec<driver::Module> {
        self.states().drain().filter_map(|(_, state)| state.module()).collect()
    }

    /// Gives up on the twins that `which` picks, and says why.
    pub fn decline(&self, region: &Region, which: impl Fn(&TwinKey) -> bool, reason: &str) {
        for (key, state) in self.states().iter_mut().filter(|(key, _)| which(key)) {
            *state = State::Declined(state.module());
            log!("no {:?} twin, since {reason}: {}", key.kind, self.kernel.symbol);
            if key.kind == Kind::Counting || self.is_exact {
                region.set_reason(self.kernel.id, reason);
            }
        }
    }
}
