//! Owns the library's parts, and hands each caller only those that it needs. It is made when the program first uses
//! CUDA.

mod background;
mod guard;
mod lifecycle;
mod program_events;
mod stack_samples;

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, OnceLock};

pub use guard::{enter_hook, guard, if_active, leave_hook};

use crate::budget::Budget;
use crate::calls::{CapturedCalls, cudnn};
use crate::config::{Config, KillSwitch};
use crate::hw_counters::{HwCounters, HwParts};
use crate::measure::graph::Executables;
use crate::measure::{Collector, Contexts, Permits, Recorder, Resolver, Sampler, Weights};
use crate::quiesce::Quiesce;
use crate::registry::Modules;
use crate::shm::{Link, Region};
use crate::stacks::Stacks;
use crate::twins::{Faults, LazyLoads, LoadQueues, LoadSchedule, Loader, Preloads, Throttle, TwinBuilder, TwinFinder};
use crate::wall_time::{HostCalls, Observer, ProgressTracker};

pub struct Runtime {
    switch: KillSwitch,
    config: Config,
    /// Whether [`Runtime::look_up_symbols`] has run.
    has_symbols: AtomicBool,
    /// Made at the first launch. `None` if that failed.
    region: OnceLock<Option<Region>>,
    link: Link,
    pub modules: Modules,
    pub budget: Budget,
    pub quiesce: Quiesce,

    builder: TwinBuilder,
    queues: LoadQueues,
    load_schedule: LoadSchedule,
    pub lazy_loads: LazyLoads,
    preloads: Preloads,
    faults: Faults,

    pub contexts: Contexts,
    pub executables: Executables,
    weights: Weights,
    /// Limits the looks for results that the program's waits and queries bring about.
    polls: Throttle,
    permits: Permits,
    pub hw_counters: HwCounters,

    stacks: Stacks,
    pub host_calls: HostCalls,
    progress: Mutex<ProgressTracker>,

    pub captured_calls: CapturedCalls,
    pub cudnn: cudnn::Descriptors,
    /// Hooks the calls of cuBLAS and cuDNN in objects that have been loaded lately.
    patch_imports: fn(),
}

/// These take the region as an argument, since the caller must decide whether to make one that is not yet there.
impl Runtime {
    pub fn resolver<'a>(&'a self, region: &'a Region) -> Resolver<'a> {
        let Self { config, budget, quiesce, modules, contexts, queues, builder, captured_calls, .. } = self;
        Resolver { config, region, budget, quiesce, modules, contexts, queues, builder, captured_calls }
    }

    fn loader<'a>(&'a self, region: &'a Region) -> Loader<'a> {
        let Self { config, budget, quiesce, queues, load_schedule: schedule, lazy_loads, .. } = self;
        Loader { config, region, budget, quiesce, queues, schedule, lazy_loads }
    }

    fn collector<'a>(&'a self, region: &'a Region) -> Collector<'a> {
        let Self { config, budget, quiesce, contexts, faults, weights, .. } = self;
        Collector { config, quiesce, contexts, faults, recorder: Recorder { region, budget, weights } }
    }

    pub fn sampler<'a>(&'a self, region: &'a Region) -> Sampler<'a> {
        Sampler {
            resolver: self.resolver(region),
            finder: TwinFinder { loader: self.loader(region), builder: &self.builder, faults: &self.faults },
            collector: self.collector(region),
            preloads: &self.preloads,
            permits: &self.permits,
        }
    }

    fn observer<'a>(&'a self, region: &'a Region) -> Observer<'a> {
        let Self { budget, quiesce, contexts, host_calls: calls, stacks, progress, .. } = self;
        Observer { region, budget, quiesce, streams: &contexts.active_streams, calls, stacks, progress }
    }

    pub fn hw_parts<'a>(&'a self, region: &'a Region) -> HwParts<'a> {
        HwParts { collector: self.collector(region), permits: &self.permits }
    }
}
