//! From a request for a sample to the way in which the launch is measured: by a twin, or by events.

use std::sync::Arc;

use warpmeter_proto::Exact;
use warpmeter_sass::Kind;
use warpmeter_sass::results::combined;

use super::request::{self, SampleRequest};
use super::{Candidate, Collector, timing};
use crate::driver::Current;
use crate::policy::{CountingCost, MAX_SAMPLE_COST, Measure, Selection};
use crate::twins::{Loader, Lookup, Twin, TwinFinder, TwinRequest, Urgency};

pub const TOO_LONG: &str = "counting one launch would take over 100 ms; try --exact";
pub const MAX_PROBED_NANOS: u32 = (MAX_SAMPLE_COST * 1e9) as u32;

#[derive(Default)]
pub struct Method {
    /// Without one, the original runs between two events.
    pub twin: Option<Arc<Twin>>,
    /// Without one, the launch stands for itself alone.
    pub selection: Option<Selection>,
    /// Of a selected launch's counting twin.
    pub cost: CountingCost,
    /// Which blocks a combined twin probes.
    pub blocks: Option<combined::Choice>,
}

impl Method {
    fn twin_or_events(lookup: Lookup, selection: Option<Selection>) -> Option<Self> {
        Some(Self { twin: lookup.ready(), selection, ..Self::default() })
    }
}

pub fn measure_of(kind: Kind) -> Measure {
    if kind == Kind::Timing { Measure::Time } else { Measure::Counts }
}

/// Chooses for one launch.
pub struct Chooser<'a> {
    pub finder: TwinFinder<'a>,
    /// `--exact` reads results while it waits for a twin.
    pub collector: Collector<'a>,
    pub candidate: Candidate<'a>,
    /// False while a window of hardware counters is open.
    pub may_run_twin: bool,
    pub current: &'a Current,
}

impl Chooser<'_> {
    /// `None` if the launch is not to be measured after all.
    pub fn choose(&self, request: SampleRequest) -> Option<Method> {
        let Loader { config, budget, .. } = self.finder.loader;
        match request {
            SampleRequest::Exact(Exact::Counts) => {
                if let Some(share) = config.partial_share
                    && let Lookup::Ready(twin) = self.find(Kind::Partial, Urgency::Exact)
                {
                    let cost = CountingCost { partial: Some(share), ..CountingCost::default() };
                    return Some(Method { twin: Some(twin), cost, ..Method::default() });
                }
                // Building this twin shows whether the kernel can have a combined one.
                let counting = self.find(Kind::Counting, Urgency::Exact);
                let combined = config.combined_nanos.and_then(|nanos| self.combined(nanos, Urgency::Exact));
                combined.or_else(|| Method::twin_or_events(counting, None))
            }
            SampleRequest::Exact(Exact::Timing) => {
                Method::twin_or_events(self.find(Kind::Timing, Urgency::Exact), None)
            }
            // A job that launches once would otherwise have no counts.
            SampleRequest::First if budget.is_starting() => {
                // Building the twin shows whether the kernel has a loop. It might then run for hours.
                let counting = self.find(Kind::Counting, Urgency::Brief);
                if !self.candidate.kernel.kernel.may_loop() {
                    return Method::twin_or_events(counting, None);
                }
                let timing = self.find(Kind::Timing, Urgency::Brief);
                let has_both = matches!((&counting, &timing), (Lookup::Ready(_), Lookup::Ready(_)));
                let combined = if has_both { self.combined(MAX_PROBED_NANOS, Urgency::Brief) } else { None };
                combined.or_else(|| Method::twin_or_events(timing, None))
            }
            SampleRequest::First | SampleRequest::FirstByEvents => Some(Method::default()),
            SampleRequest::ByEvents(selection) => Some(Method { selection: Some(selection), ..Method::default() }),
            SampleRequest::Selected(selection) => self.choose_selected(selection, false),
            SampleRequest::SelectedAndAwaited(selection) => self.choose_selected(selection, true),
        }
    }

    /// `None` unless some blocks can be counted while the others are timed.
    fn combined(&self, max_probed_nanos: u32, urgency: Urgency) -> Option<Method> {
        let Candidate { stream, kernel, shape, launch } = self.candidate;
        // Such blocks wait for each other, or the launch gives its grid in clusters.
        if launch.attributes.needs_residency || kernel.kernel.may_wait() || shape.declared_size.is_some() {
            return None;
        }
        let gpu = stream.context.gpu();
        let wanted = shape.history().grid.blocks_to_probe(gpu.sms.into());
        let blocks = combined::Choice::new(launch.size.grid, wanted, timing::reports(&launch.size, gpu))?;
        let twin = self.find(Kind::Combined { max_probed_nanos }, urgency).ready()?;
        Some(Method { twin: Some(twin), blocks: Some(blocks), ..Method::default() })
    }

    fn choose_selected(&self, selection: Selection, is_awaited: bool) -> Option<Method> {
        let Candidate { stream, kernel, shape, .. } = self.candidate;
        let find = |kind| {
            let at_once = if is_awaited { self.find(kind, Urgency::Brief) } else { Lookup::Pending };
            if let Lookup::Pending = at_once { self.find(kind, Urgency::Later) } else { at_once }
        };
        if selection.measure == Measure::Time {
            let can_wait = !shape.history().cannot_await_timing_twin(selection.now);
            return match find(Kind::Timing) {
                Lookup::Pending if can_wait => None,
                // A long queue can hold every slot for results. Events need none, and so time the launches at its end.
                _ if !stream.context.twins.slots.has_free() => {
                    Some(Method { selection: Some(selection), ..Method::default() })
                }
                lookup => Method::twin_or_events(lookup, Some(selection)),
            };
        }
        let cost = shape.history().counting_cost();
        if cost.seconds > MAX_SAMPLE_COST {
            if !self.finder.is_barred(&stream.context.twins, &kernel.twins, Kind::Counting) {
                self.finder.loader.region.set_reason(kernel.kernel.id, TOO_LONG);
            }
            self.note_refusal(Measure::Counts);
            return None;
        }
        let kind = if cost.partial.is_some() { Kind::Partial } else { Kind::Counting };
        Some(Method { twin: Some(find(kind).ready()?), selection: Some(selection), cost, blocks: None })
    }

    /// Looks for a twin, and tells the policy of one that cannot be had.
    fn find(&self, kind: Kind, urgency: Urgency) -> Lookup {
        let Candidate { stream, kernel, shape, launch } = self.candidate;
        let (context, twins) = (&stream.context.twins, &kernel.twins);
        if self.finder.is_barred(context, twins, kind) {
            self.note_refusal_of(kind);
            return Lookup::Declined;
        }
        if !self.may_run_twin {
            return Lookup::Pending;
        }
        let request = TwinRequest { context, twins, launch, declared_size: shape.declared_size };
        let lookup = self.finder.find(request, kind, urgency, || self.collector.collect_all(), self.current);
        match (&lookup, kind) {
            (Lookup::Declined, Kind::Partial) => shape.history().may_count_in_part = false,
            (Lookup::Declined | Lookup::Blocked, _) => self.note_refusal_of(kind),
            _ => {}
        }
        lookup
    }

    /// Later launches have no use for a combined twin, and so do not miss one.
    fn note_refusal_of(&self, kind: Kind) {
        if !matches!(kind, Kind::Combined { .. }) {
            self.note_refusal(measure_of(kind));
        }
    }

    fn note_refusal(&self, measure: Measure) {
        let Loader { budget, schedule, .. } = self.finder.loader;
        self.candidate.shape.history().note_refusal(measure, request::twins_version(budget, schedule));
    }
}
