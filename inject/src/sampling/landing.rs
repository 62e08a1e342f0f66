//! What a measured launch's events and results say, for the region, the sampler and the budget.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use warpmeter_proto::{Counter, Counts};
use warpmeter_sass::Kind;
use warpmeter_sass::results::{self, Reports};

use super::graph::Pace;
use super::timer::USUAL_FENCE;
use super::twins::{self, Twin};
use crate::cuda::Size;
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::region::Region;
use crate::registry::{Context, Kernel, Shape};
use crate::sampler::{Cost, Measure, Pick, SHORTEST};

/// The nanoseconds that a kernel takes beyond its timing twin's warps and its fence.
const LAUNCH_NANOS: u64 = 25;
/// The part of a counting twin's time that is put down to its probes, where the original was never timed.
const PROBES_PART: f64 = 0.75;

type Results = [u64; results::WORDS];

/// What a launch's pair of events stands around.
pub enum Bracket {
    /// With what they read on top of its time.
    Kernel(Duration),
    /// With this twin's part in whatever slowed the graph.
    Graph(Arc<Pace>, f64),
}

/// What must be known of a launch to make sense of its results.
pub struct Ticket {
    pub shape: Arc<Shape>,
    pub size: Size,
    pub pick: Option<Pick>,
    pub cost: Cost,
    pub reports: Reports,
    pub bracket: Bracket,
}

impl Ticket {
    /// `elapsed` is the nanoseconds between its events.
    pub fn land(
        &self,
        monitor: &'static Monitor,
        context: &Context,
        kernel: &Kernel,
        elapsed: u64,
        twin: Option<(&Twin, &Results)>,
    ) -> Option<()> {
        let region = monitor.region()?;
        let Some((twin, results)) = twin else {
            log!(monitor, "events read {elapsed} ns: {}", kernel.symbol);
            return self.add_events_time(region, context, elapsed);
        };
        if twin.kind == Kind::Timing {
            let mut correction = 1.0;
            if let Bracket::Graph(pace, _) = &self.bracket {
                pace.twinned_nanos.store(elapsed, Relaxed);
                correction = pace.correction();
            }
            let timing = results::timing(results, self.size.warps(), self.reports)
                .filter(|_| elapsed < results::LONGEST_TIMED_NANOS);
            let Some(timing) = timing else {
                return self.add_events_time(region, context, elapsed);
            };
            log!(monitor, "events read {elapsed} ns, the timing twin {timing:?}: {}", kernel.symbol);
            let occupancy = (timing.warps / f64::from(context.gpu.warps_per_sm)).min(1.0);
            let nanos = timing.nanos + self.fence(context, timing.fence) + LAUNCH_NANOS;
            lock(&self.shape.history).note_value(Measure::Time, seconds(nanos));
            region.add_time(self.shape.id, self.pick, (nanos as f64 * correction) as u64, Some(occupancy));
            return Some(());
        }

        let (blocks, name) = match twin.kind {
            Kind::Partial => (results::probed_blocks(results), "partial"),
            _ => (self.size.blocks(), "counting"),
        };
        log!(monitor, "events read {elapsed} ns for the {name} twin: {}", kernel.symbol);
        monitor.budget.settle(region, self.learn_cost(context, elapsed, blocks > 0), self.cost.seconds);
        if blocks == 0 {
            lock(&self.shape.history).note_blank();
            return None;
        }
        let Some(counts) = results::counts(results) else {
            twins::decline(monitor, kernel, |key| key.kind != Kind::Timing, twin.why_spoiled);
            return None;
        };
        let scaled = |count| u128::from(count) * u128::from(self.size.blocks()) / u128::from(blocks);
        let counts = Counts::from_fn(|it| scaled(counts[twin_counter(it) as usize]).try_into().unwrap_or(u64::MAX));
        lock(&self.shape.history).note_value(Measure::Counts, counts[Counter::PRIMARY] as f64);
        region.add_counts(self.shape.id, self.pick, counts);
        Some(())
    }

    /// Its results will never be read.
    pub fn forfeit(&self, monitor: &Monitor) {
        if self.pick.is_some_and(|pick| pick.measure == Measure::Counts) {
            lock(&self.shape.history).note_blank();
            monitor.budget.account().set_aside(-self.cost.seconds);
        }
    }

    /// The nanoseconds of the kernel's fence, now that its twin may have `timed` one.
    fn fence(&self, context: &Context, timed: Option<u64>) -> u64 {
        let Bracket::Kernel(_) = self.bracket else { return USUAL_FENCE };
        let mut fences = lock(&context.fences);
        timed.inspect(|nanos| fences.note(*nanos));
        fences.nanos()
    }

    fn by_events(&self, context: &Context, elapsed: u64) -> Option<u64> {
        let Bracket::Kernel(bias) = self.bracket else { return None };
        Some((elapsed + self.fence(context, None)).saturating_sub(bias.as_nanos() as u64).max((SHORTEST * 1e9) as u64))
    }

    fn add_events_time(&self, region: &Region, context: &Context, elapsed: u64) -> Option<()> {
        let nanos = self.by_events(context, elapsed)?;
        lock(&self.shape.history).note_value(Measure::Time, seconds(nanos));
        region.add_time(self.shape.id, self.pick, nanos, None);
        Some(())
    }

    /// The seconds that a counting twin has added.
    fn learn_cost(&self, context: &Context, elapsed: u64, has_probed: bool) -> f64 {
        let mut history = lock(&self.shape.history);
        let added = match (&self.bracket, self.by_events(context, elapsed).map(seconds), history.time()) {
            (Bracket::Graph(pace, part), ..) => match pace.twinned_nanos.load(Relaxed) {
                0 => self.cost.seconds,
                usual => seconds(elapsed.saturating_sub(usual)) * part,
            },
            (_, took, Some(time)) => (took.unwrap_or(time) - time).max(0.0),
            (_, took, None) => took.unwrap_or(0.0) * PROBES_PART,
        };
        if self.pick.is_some() && has_probed {
            history.note_cost(self.cost, added, matches!(self.bracket, Bracket::Graph(..)));
        }
        added
    }
}

/// Where a counting twin leaves each counter.
fn twin_counter(counter: Counter) -> results::Counter {
    match counter {
        Counter::WarpInstructions => results::Counter::WarpInstructions,
        Counter::ThreadInstructions => results::Counter::ThreadInstructions,
        Counter::Sectors => results::Counter::Sectors,
        Counter::IdealSectors => results::Counter::IdealSectors,
        Counter::Branches => results::Counter::Branches,
        Counter::DivergentBranches => results::Counter::DivergentBranches,
    }
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 * 1e-9
}
