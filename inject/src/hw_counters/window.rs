//! One window, from one moment at which the GPU is idle to another.
//!
//! CUPTI waits for the GPU at both *edges*, the opening and the closing, and blocks launches meanwhile, as loading a
//! module does. Opening a window during a stream's capture even leaves the context with a fault. So both are done only
//! while the process is [quiescent](crate::quiesce).

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use warpmeter_proto::ShapeId;

use super::HwParts;
use crate::config::log;
use crate::driver::RelaxedCapture;
use crate::driver::cupti::{self, Attached, Library, Plan, Reason};
use crate::measure::ContextState;
use crate::policy::HwReading;
use crate::quiesce::{self, Activity, Quiesce};
use crate::registry::Context;
use crate::shm::Region;
use crate::sys::{exit, process};

/// They fit one pass. Coalescence would need the size of each access, which takes a replay.
const METRICS: [&CStr; 7] = [
    c"smsp__inst_executed.sum",
    c"smsp__thread_inst_executed.sum",
    c"l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    c"l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    c"sm__warps_active.sum",
    c"sm__cycles_active.sum",
    c"sm__ctas_launched.sum",
];
/// How long launches are held back for the GPU to finish what it has.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// CUPTI takes the loader's lock, which a thread at the gate holds if it launches from a library's constructor. The
/// gate then opens after this long, which no edge takes otherwise.
const EDGE_TIMEOUT: Duration = Duration::from_secs(30);

/// The program's time that an edge has taken. A wait that ends well is free, since the GPU was at work.
#[derive(Default)]
pub struct EdgeCost {
    pub recurring: Duration,
    /// For loading CUPTI.
    pub once: Duration,
}

impl EdgeCost {
    /// Reports it as overhead, and gives the seconds that the next window will cost again.
    pub fn pay(&self, region: &Region) -> f64 {
        region.add_overhead(self.recurring + self.once);
        self.recurring.as_secs_f64()
    }
}

/// CUPTI, and its configuration for each kind of GPU, once they are loaded.
#[derive(Default)]
pub struct Plans {
    library: Option<Arc<Library>>,
    by_capability: HashMap<u32, Arc<Plan>>,
}

impl Plans {
    /// Attaches CUPTI. Only the first call takes long.
    fn get(&mut self, context: &Context) -> cupti::Result<(Attached, Arc<Plan>)> {
        let library = self.library.take().map_or_else(|| Library::find().map(Arc::new), Ok)?;
        let attached = self.library.insert(library).attach()?;
        let known = self.by_capability.get(&context.gpu.capability).cloned();
        let plan = known.map_or_else(|| attached.plan(context.gpu.ordinal, &METRICS).map(Arc::new), Ok)?;
        self.by_capability.insert(context.gpu.capability, Arc::clone(&plan));
        Ok((attached, plan))
    }
}

pub struct Window {
    pub context: Arc<ContextState>,
    counting: Option<cupti::Window>,
    opened: Instant,
    /// Those of each shape on the device, when it opened.
    launches: HashMap<ShapeId, u64>,
}

/// Waits until `is_ready` and the process is quiescent, and runs `work` then, with the context current.
fn while_quiescent<T>(
    quiesce: &Quiesce,
    context: &Context,
    timeout: Duration,
    cost: &mut EdgeCost,
    is_ready: impl Fn() -> bool,
    work: impl FnOnce() -> T,
) -> cupti::Result<T> {
    let (_relaxed, mut started, mut gate) = (RelaxedCapture::new(), Instant::now(), None);
    let poll = || if gate.is_some() || is_ready() { quiesce.poll_stopped(&mut gate) } else { Activity::Busy };
    let is_idle = quiesce::wait(timeout, poll);
    let mut result = Err(Reason::NeverIdle);
    if is_idle
        && let Some(gate) = &gate
        && let Some(_alive) = quiesce.teardown.hold_off()
        && context.is_alive()
        && let Ok(_current) = context.handle.enter()
    {
        started = Instant::now();
        gate.expire_at(started + EDGE_TIMEOUT);
        // CUPTI may start threads, which must take none of the program's signals.
        result = Ok(process::without_signals(work));
    }
    cost.recurring += started.elapsed();
    result
}

impl Window {
    /// Twins get no permits from then on, also if it fails.
    pub fn open(
        HwParts { collector, permits }: HwParts<'_>,
        state: &Arc<ContextState>,
        plans: &mut Plans,
        cost: &mut EdgeCost,
    ) -> cupti::Result<Self> {
        let (context, mut once) = (&state.context, Duration::ZERO);
        let open = || {
            let (started, is_first) = (Instant::now(), plans.library.is_none());
            let prepared = plans.get(context);
            if is_first {
                once = started.elapsed();
            }
            let counting = prepared.and_then(|(attached, plan)| attached.open(&plan, context.handle));
            static REGISTERED: Once = Once::new();
            REGISTERED.call_once(exit::register_wait);
            let launches = collector.recorder.region.launches_on(context.gpu.id);
            Ok(Self { context: Arc::clone(state), counting: Some(counting?), opened: Instant::now(), launches })
        };
        let window = while_quiescent(collector.quiesce, context, IDLE_TIMEOUT, cost, || permits.withhold(), open);
        (cost.recurring, cost.once) = (cost.recurring.saturating_sub(once), once);
        window?
    }

    /// Each shape's launches since it opened.
    pub fn launches(&self, region: &Region) -> impl Iterator<Item = (ShapeId, u64)> {
        let since = |(shape, now): (_, u64)| (shape, now - self.launches.get(&shape).unwrap_or(&0));
        region.launches_on(self.context.context.gpu.id).into_iter().map(since)
    }

    /// After [`Reason::NeverIdle`] it is still open.
    pub fn close(&mut self, parts: HwParts<'_>, timeout: Duration, cost: &mut EdgeCost) -> cupti::Result<HwReading> {
        let (collector, state) = (parts.collector, Arc::clone(&self.context));
        let (region, context) = (collector.recorder.region, &state.context);
        let close = || {
            let length = self.opened.elapsed().as_secs_f64();
            let values = self.counting.take().ok_or(Reason::WindowLost)?.close()?;
            let [warp_instructions, thread_instructions, loaded, stored, warps, cycles, blocks] =
                values.try_into().map_err(|_| Reason::WindowLost)?;
            collector.collect(&state);
            let launches = Vec::from_iter(self.launches(region).filter(|(_, launches)| *launches > 0));
            let own: f64 =
                launches.iter().map(|(shape, launches)| *launches as f64 * region.blocks_of(*shape) as f64).sum();
            log!("a window of {length:.3} s counted {blocks} blocks, of about {own} launched");
            Ok(HwReading {
                launches,
                length,
                warp_instructions,
                thread_instructions,
                sectors: loaded + stored,
                warps,
                warp_slots: cycles * f64::from(context.gpu.warps_per_sm),
                started_blocks: blocks,
                launched_blocks: own,
            })
        };
        while_quiescent(collector.quiesce, context, timeout, cost, || true, close)?
    }
}

impl Drop for Window {
    /// One that is still open has lost its context, or may not wait for it, so CUPTI is not called.
    fn drop(&mut self) {
        std::mem::forget(self.counting.take());
    }
}
