//! Finds the twin for a launch, and has it built and loaded if there is none yet.

use std::sync::Arc;

use warpmeter_sass::{DeclaredSize, Kind};

use super::builder::{BuildJob, is_quick_to_read};
use super::configuration::Changes;
use super::kernel::{State, TwinKey};
use super::{ContextTwins, Faults, KernelTwins, Loader, Twin, TwinBuilder, eligibility};
use crate::driver::{Current, Launch};
use crate::registry::occupancy;

const SIZE_UNKNOWN: &str = "it was launched before its `__block_size__` was known";
const NEVER_IDLE: &str =
    "its twin was not loaded in time, since that is safe only while the process has no work on any GPU";

/// How long a launch may wait for its twin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// As long as it takes.
    Exact,
    /// A moment, and only for a kernel of a small image. This is for a process's first launches.
    Brief,
    /// Not at all: a later launch will have it.
    Later,
}

pub enum Lookup {
    Ready(Arc<Twin>),
    /// It is being built, or waits to be loaded.
    Pending,
    /// It is built, but the process has long had no moment at which to load it.
    Blocked,
    Declined,
}

impl Lookup {
    pub fn ready(self) -> Option<Arc<Twin>> {
        if let Self::Ready(twin) = self { Some(twin) } else { None }
    }
}

/// A launch that wants a twin.
#[derive(Clone, Copy)]
pub struct TwinRequest<'a> {
    pub context: &'a Arc<ContextTwins>,
    pub twins: &'a Arc<KernelTwins>,
    pub launch: &'a Launch,
    /// What was known of the kernel's `__block_size__` when the launch's size was worked out.
    pub declared_size: Option<DeclaredSize>,
}

#[derive(Clone, Copy)]
pub struct TwinFinder<'a> {
    pub loader: Loader<'a>,
    pub builder: &'a TwinBuilder,
    pub faults: &'a Faults,
}

impl TwinFinder<'_> {
    /// See [`eligibility::is_barred`].
    pub fn is_barred(&self, context: &ContextTwins, twins: &KernelTwins, kind: Kind) -> bool {
        let Loader { budget, region, .. } = self.loader;
        eligibility::is_barred(&budget.settings, self.faults, region, &context.context.gpu, twins, kind)
    }

    /// A twin that is `Ready` has the original's configuration. `--exact` calls `make_progress` while it waits.
    pub fn find(
        &self,
        request: TwinRequest<'_>,
        kind: Kind,
        urgency: Urgency,
        make_progress: impl Fn() -> bool,
        _: &Current,
    ) -> Lookup {
        let (TwinRequest { context, twins, launch, .. }, region) = (request, self.loader.region);
        let (kernel, gpu) = (&twins.kernel, &context.context.gpu);
        let (Some(arch), Some(module)) = (twins.arch, &kernel.module) else { return Lookup::Declined };
        if urgency == Urgency::Brief && !is_quick_to_read(module, gpu.capability) {
            return Lookup::Pending;
        }
        let blocks_of = |function| occupancy::blocks_per_sm(gpu, kernel, function, &launch.size, launch.attributes);
        let Some(blocks) = blocks_of(kernel.function) else { return Lookup::Declined };
        let warps = launch.size.threads().div_ceil(32);
        let min_resident = if launch.attributes.needs_residency { blocks * warps } else { warps };
        let key_of = |kind| TwinKey::new(kind, arch, kernel, blocks * warps, min_resident);
        let key = key_of(kind);
        // Whether it fits as the original does. `None` if it cannot be configured now.
        let configure_and_check = |twin: &Twin| {
            let changes = Changes::of(twin, kernel, gpu);
            let is_configured = changes.is_empty() || self.loader.quiesce.try_alone(|| changes.apply())?.is_ok();
            let may_have_fewer = key.max_registers_if_independent != key.max_registers && !kernel.may_wait();
            let fits = |fitted| fitted == blocks || fitted < blocks && may_have_fewer;
            Some(is_configured && blocks_of(twin.function).is_some_and(fits))
        };
        let has_true_size = || request.declared_size == kernel.declared_size();
        if !has_true_size() {
            region.set_reason(kernel.id, SIZE_UNKNOWN);
            return Lookup::Declined;
        }

        // A twin that was built for other launches saves a load, and there may be no moment for one.
        let is_loaded = matches!(twins.states().get(&key), Some(State::Loaded(_)));
        let others = if is_loaded { Vec::new() } else { twins.loaded(kind) };
        let substitute =
            others.into_iter().filter(|twin| configure_and_check(twin) == Some(true)).min_by_key(|twin| twin.spills);
        if let Some(twin) = &substitute
            && (!twin.spills || urgency == Urgency::Brief)
        {
            return Lookup::Ready(Arc::clone(twin));
        }

        let mut keys = vec![key];
        if urgency == Urgency::Later && kind != Kind::Partial {
            // The other kind will be wanted too, and decompressing the image is most of the work.
            let other = if kind == Kind::Timing { Kind::Counting } else { Kind::Timing };
            if !twins.has_loaded(other) {
                keys.push(key_of(other));
            }
        }
        self.request_build(context, twins, keys, urgency);
        if !has_true_size() {
            return Lookup::Pending;
        }
        let is_blocked = self.load_if_urgent(twins, key, urgency, make_progress);

        let twin = match (twins.states().get(&key), substitute) {
            (None, _) | (Some(State::Declined(_)), None) => return Lookup::Declined,
            (Some(State::Loaded(twin)), _) => Arc::clone(twin),
            (_, Some(substitute)) => return Lookup::Ready(substitute),
            (_, None) => return if is_blocked { Lookup::Blocked } else { Lookup::Pending },
        };
        match configure_and_check(&twin) {
            Some(true) => Lookup::Ready(twin),
            Some(false) => {
                twins.decline(region, |it| *it == key, "its twin does not fit on an SM as the original does");
                Lookup::Declined
            }
            None => Lookup::Pending,
        }
    }

    /// Loads a twin that is built, if the launch may wait for that. Says whether it still waits, in a process that is
    /// always busy.
    fn load_if_urgent(&self, twins: &KernelTwins, key: TwinKey, urgency: Urgency, progress: impl Fn() -> bool) -> bool {
        match urgency {
            Urgency::Exact if twins.is_built(key) => _ = self.loader.wait_and_load(progress),
            Urgency::Brief if twins.is_built(key) => _ = self.loader.try_now(),
            _ => {}
        }
        if !twins.is_built(key) {
            return false;
        }
        if key.kind != Kind::Timing {
            self.explain_wait(twins);
        }
        self.loader.schedule.is_always_busy()
    }

    fn explain_wait(&self, twins: &KernelTwins) {
        let Loader { region, quiesce, .. } = self.loader;
        region.set_reason(twins.kernel.id, quiesce.hazards.why_untracked().unwrap_or(NEVER_IDLE));
    }

    /// Whether [`Self::find`] would only say `Pending` for this kind. It makes no call of the driver.
    pub fn is_on_its_way(&self, twins: &KernelTwins, kind: Kind) -> bool {
        let is_on_its_way = twins.awaits_first(kind) && !self.loader.schedule.is_always_busy();
        if is_on_its_way && kind != Kind::Timing && twins.has_built(kind) {
            self.explain_wait(twins);
        }
        is_on_its_way
    }

    /// Builds a counting twin that suits any launch of a small kernel, and loads it if the process is idle.
    pub fn prepare_for_any_launch(&self, context: &Arc<ContextTwins>, twins: &Arc<KernelTwins>) {
        const MAX_WARPS_PER_BLOCK: u32 = 1024 / 32;
        let (Some(arch), Some(module)) = (twins.arch, &twins.kernel.module) else { return };
        if !is_quick_to_read(module, context.context.gpu.capability) || self.is_barred(context, twins, Kind::Counting) {
            return;
        }
        let resident = occupancy::warps_by_registers(&context.context.gpu, twins.kernel.registers);
        let key = TwinKey::new(Kind::Counting, arch, &twins.kernel, resident, MAX_WARPS_PER_BLOCK);
        self.request_build(context, twins, vec![key], Urgency::Brief);
        if twins.is_built(key) {
            self.loader.try_now();
        }
    }

    /// Has those twins built that nobody has asked for yet.
    fn request_build(
        &self,
        context: &Arc<ContextTwins>,
        twins: &Arc<KernelTwins>,
        mut keys: Vec<TwinKey>,
        urgency: Urgency,
    ) {
        let mut states = twins.states();
        keys.retain(|key| match states.get(key) {
            None => true,
            // Another thread is building it. `--exact` cannot go on without, so it builds its own.
            Some(state) => urgency == Urgency::Exact && matches!(state, State::Requested),
        });
        states.extend(keys.iter().map(|key| (*key, State::Requested)));
        drop(states);
        if !keys.is_empty() {
            let job = BuildJob { context: Arc::clone(context), twins: Arc::clone(twins), keys, urgency };
            self.builder.submit(self.loader.region, job);
        }
    }
}
