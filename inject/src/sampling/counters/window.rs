//! One window, from the moment at which the GPU is idle to the next.
//!
//! CUPTI waits for the GPU at both edges and blocks launches meanwhile, as loading a module does. Opening a window
//! during a stream's capture even leaves the context with a fault. So both are done behind the [gate](crate::quiesce::gate).

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use warpmeter_proto::ShapeId;

use crate::cuda::Relaxed as RelaxedCapture;
use crate::cupti::{self, Attached, Library, Plan, Reason};
use crate::monitor::{Monitor, log};
use crate::quiesce::{self, Activity};
use crate::region::Region;
use crate::registry::Context;
use crate::sampler::Reading;
use crate::sampling::flights;
use crate::system::{exit, process};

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
pub const PATIENCE: Duration = Duration::from_secs(2);
/// CUPTI takes the loader's lock, which a thread at the gate holds if it launches from a library's constructor.
/// No edge takes this long otherwise.
const LONGEST_EDGE: Duration = Duration::from_secs(30);
/// A launch has fewer than this many times the blocks of its shape.
const ROUNDING: f64 = 1.125;

/// The program's time that an edge has taken. A wait that ends well is free, since the GPU was at work.
#[derive(Default)]
pub struct Bill {
    pub usual: Duration,
    /// For loading CUPTI.
    pub once: Duration,
}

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
    pub context: Arc<Context>,
    counting: Option<cupti::Window>,
    opened: Instant,
    /// Those of each shape on the device, when it opened.
    launches: HashMap<ShapeId, u64>,
}

/// Runs `work` while the GPU is idle and nothing can start, once `is_ready` agrees.
fn at_rest<T>(
    monitor: &'static Monitor,
    context: &Context,
    patience: Duration,
    bill: &mut Bill,
    is_ready: impl Fn() -> bool,
    work: impl FnOnce() -> T,
) -> cupti::Result<T> {
    let (_relaxed, mut started, mut gate) = (RelaxedCapture::new(), Instant::now(), None);
    let is_idle = quiesce::wait(patience, || {
        if gate.is_none() && is_ready() {
            match quiesce::may_load(monitor) {
                Activity::Idle => gate = monitor.gate.close(),
                other => return other,
            }
        }
        gate.as_ref().map_or(Activity::Busy, |gate| quiesce::activity(monitor, gate))
    });
    let alive = monitor.contexts.keep_alive().filter(|_| is_idle && context.is_alive());
    let result = alive.as_ref().and_then(|_| context.handle.enter().ok()).map(|_current| {
        started = Instant::now();
        gate.as_ref().inspect(|gate| gate.give_way_at(started + LONGEST_EDGE));
        // CUPTI may start threads, which must take none of the program's signals.
        process::without_signals(work)
    });
    bill.usual += started.elapsed();
    result.ok_or(Reason::NeverIdle)
}

impl Window {
    /// Twins are withheld from then on, also if it fails.
    pub fn open(
        monitor: &'static Monitor,
        region: &Region,
        context: &Arc<Context>,
        plans: &mut Plans,
        bill: &mut Bill,
    ) -> cupti::Result<Self> {
        let mut once = Duration::ZERO;
        let open = || {
            let (started, is_first) = (Instant::now(), plans.library.is_none());
            let prepared = plans.get(context);
            once = if is_first { started.elapsed() } else { Duration::ZERO };
            let counting = prepared.and_then(|(attached, plan)| attached.open(&plan, context.handle));
            static REGISTERED: Once = Once::new();
            REGISTERED.call_once(exit::come_first);
            let launches = region.launches_on(context.gpu.id);
            Ok(Self { context: Arc::clone(context), counting: Some(counting?), opened: Instant::now(), launches })
        };
        let window = at_rest(monitor, context, PATIENCE, bill, || monitor.counters.permits.withhold(), open);
        (bill.usual, bill.once) = (bill.usual.saturating_sub(once), once);
        window?
    }

    /// Each shape's launches since it opened.
    pub fn launches(&self, region: &Region) -> impl Iterator<Item = (ShapeId, u64)> {
        let since = |(shape, now): (_, u64)| (shape, now - self.launches.get(&shape).unwrap_or(&0));
        region.launches_on(self.context.gpu.id).into_iter().map(since)
    }

    /// After [`Reason::NeverIdle`] it is still open.
    pub fn close(
        &mut self,
        monitor: &'static Monitor,
        region: &Region,
        patience: Duration,
        bill: &mut Bill,
    ) -> cupti::Result<Reading> {
        let context = Arc::clone(&self.context);
        let close = || {
            let length = self.opened.elapsed().as_secs_f64();
            let values = self.counting.take().ok_or(Reason::WindowLost)?.close()?;
            let [warp_instructions, thread_instructions, loaded, stored, warps, cycles, blocks] =
                values.try_into().map_err(|_| Reason::WindowLost)?;
            flights::collect(monitor, &context);
            let launches = Vec::from_iter(self.launches(region).filter(|(_, launches)| *launches > 0));
            let own: f64 =
                launches.iter().map(|(shape, launches)| *launches as f64 * region.blocks_of(*shape) as f64).sum();
            log!(monitor, "a window of {length:.3} s counted {blocks} blocks, of about {own} launched");
            let (sectors, warp_slots) = (loaded + stored, cycles * f64::from(context.gpu.warps_per_sm));
            let has_surplus = blocks > own * ROUNDING;
            Ok(Reading {
                launches,
                length,
                warp_instructions,
                thread_instructions,
                sectors,
                warps,
                warp_slots,
                has_surplus,
            })
        };
        at_rest(monitor, &context, patience, bill, || true, close)?
    }
}

impl Drop for Window {
    /// One that is still open has lost its context, or may not wait for it.
    fn drop(&mut self) {
        std::mem::forget(self.counting.take());
    }
}
