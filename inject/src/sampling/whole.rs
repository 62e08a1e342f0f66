//! Times a graph as a whole, between two events, for the kernels in it that no twin can time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use warpmeter_proto::{Origin, ShapeId};

use super::flights::{self, BUSY_BIAS, EVENTS_COST};
use super::graph::Pace;
use crate::cuda::{Current, Event};
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::region::Region;
use crate::registry::{Contents, Gpu, Lane, Member, Shape, ShapeKey};
use crate::sampler::{Measure, Part, Pick, Shares};

/// The most timed graphs that a context has unread.
const MOST_WATCHES: usize = 64;
/// What the events read on top of a graph's time when the stream was idle.
const IDLE_BIAS: Duration = Duration::from_micros(6);
/// The seconds that a small copy or fill takes.
const BRIEF: f64 = 1.5e-6;

/// The row for the kernels that a graph hides from the host.
const HIDDEN: &str = "(kernels that CUDA graphs choose on the GPU)";
const WHY_HIDDEN: &str = "conditional and device-launched parts cannot be seen, so their graph is timed as a whole";
const GUESSED: &str = "it is NVIDIA's, or its CUDA graph cannot be changed safely; that graph is timed as a whole, and it gets an even share";

/// The shape that stands for them. Its launches are those of the graphs.
pub fn hidden(region: &Region, gpu: &Gpu, pace: &Pace) -> Option<ShapeId> {
    *pace.hidden.get_or_init(|| {
        let kernel = region.kernel(gpu.id, HIDDEN, Origin::Graph)?;
        region.set_reason(kernel, WHY_HIDDEN);
        let shape =
            warpmeter_proto::Shape { kernel, blocks: 0, threads: 0, theoretical_occupancy: None, limiter: None };
        region.shape(ShapeKey(0), &shape)
    })
}

/// One timed launch.
pub struct Watch {
    lane: Arc<Lane>,
    contents: Arc<Contents>,
    /// `None` under `--exact`.
    pick: Option<Pick>,
    events: [Event; 2],
    bias: Duration,
}

#[derive(Default)]
pub struct Watches(VecDeque<Watch>);

impl Watch {
    /// Call it just before the launch.
    pub fn start(
        lane: &Arc<Lane>,
        contents: &Arc<Contents>,
        pick: Option<Pick>,
        was_idle: bool,
        current: &Current,
    ) -> Option<Self> {
        if lock(&lane.context.flights).watches.len() >= MOST_WATCHES {
            return None;
        }
        let events = [lane.context.take_event(current).ok()?, lane.context.take_event(current).ok()?];
        let bias = if was_idle { IDLE_BIAS } else { BUSY_BIAS };
        let watch = Self { lane: Arc::clone(lane), contents: Arc::clone(contents), pick, events, bias };
        events[0].record(lane.stream).is_ok().then_some(watch)
    }

    pub fn stop(self, monitor: &Monitor, region: &Region, launched: bool) {
        let (context, started) = (Arc::clone(&self.lane.context), Instant::now());
        if launched && self.events[1].record(self.lane.stream).is_ok() {
            let mut flights = lock(&context.flights);
            flights::note_unread(&self.lane);
            flights.watches.0.push_back(self);
        } else {
            context.return_events(self.events);
        }
        monitor
            .budget
            .spend(region, flights::cost_of_calls(started.elapsed(), 1, false) + Duration::from_secs_f64(EVENTS_COST));
    }

    fn land(&self, monitor: &'static Monitor) -> Option<()> {
        let (region, Self { contents, lane, .. }) = (monitor.region()?, self);
        let elapsed = Duration::from_nanos(self.events[0].nanos_until(self.events[1]).ok()?);
        let whole = elapsed.saturating_sub(self.bias).as_secs_f64();
        contents.pace.nanos.store((whole * 1e9) as u64, Relaxed);
        if let Some(pick) = self.pick {
            monitor.budget.account().note_work(super::budget::now(), whole * pick.weight);
        }

        let can_twin = |member: &Member| {
            let is_usable = member.site.as_ref().is_some_and(|site| site.is_usable_in(&lane.context));
            is_usable && lock(&member.shape.history).can_twin(Measure::Time)
        };
        let part = |member: &Member| {
            let time_of = |shape: &Shape| lock(&shape.history).time();
            let time = time_of(&member.shape).or_else(|| time_of(member.shape.first.as_ref()?));
            let is_twinned = can_twin(member) && lock(&member.shape.history).taken(Measure::Time) > 0;
            Part { nodes: member.nodes as f64, time, is_twinned }
        };
        let mut parts = Vec::from_iter(contents.members.iter().map(part));
        let unseen =
            Part { nodes: (contents.unlisted + u64::from(contents.opaque)) as f64, time: None, is_twinned: false };
        parts.push(unseen);
        let shares = Shares::new(whole - contents.brief as f64 * BRIEF, contents.bounds, &parts);
        log!(monitor, "events read {elapsed:?} for a graph: {shares:?}");
        contents.pace.correct(shares.twinned);

        let book = |shape, part: &Part| {
            let pick = self.pick.map(|pick| Pick { weight: pick.weight * part.nodes, ..pick });
            for _ in 0..if pick.is_some() { 1 } else { part.nodes as u64 } {
                region.add_time(shape, pick, (shares.of(part) * 1e9) as u64, None);
            }
        };
        let is_ambiguous = parts.iter().filter(|part| part.time.is_none() && part.nodes > 0.0).count() > 1;
        let awaits_twin = contents.members.iter().zip(&parts).any(|(it, part)| part.time.is_none() && can_twin(it));
        for (member, part) in contents.members.iter().zip(&parts).filter(|(_, part)| !part.is_twinned) {
            let is_guess = is_ambiguous && part.time.is_none();
            // A twin will know better. And hidden kernels may run for any time.
            if is_guess && (awaits_twin || contents.opaque) {
                continue;
            }
            book(member.shape.id, part);
            if is_guess {
                region.set_reason(member.kernel, GUESSED);
            }
        }
        if contents.opaque {
            let unknown = parts.iter().filter(|part| part.time.is_none());
            let nanos = unknown.map(|part| shares.of(part) * part.nodes * 1e9).sum::<f64>() as u64;
            region.add_time(hidden(region, &lane.context.gpu, &contents.pace)?, self.pick, nanos, None);
        }
        Some(())
    }
}

impl Watches {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn abandon(&mut self) {
        self.0.drain(..).for_each(|watch| flights::note_read(&watch.lane));
    }

    /// Reads those that have ended.
    pub fn collect(&mut self, monitor: &'static Monitor) {
        // A stream finishes its launches in order, so one that is not done answers for the rest.
        let mut busy = Vec::new();
        self.0.retain(|watch| {
            let lane = Arc::as_ptr(&watch.lane);
            let is_done = if busy.contains(&lane) { Ok(false) } else { watch.events[1].is_done() };
            if is_done == Ok(false) {
                busy.push(lane);
                return true;
            }
            if is_done.is_ok() {
                watch.land(monitor);
            }
            flights::note_read(&watch.lane);
            watch.lane.context.return_events(watch.events);
            false
        });
    }
}
