//! The slow path of a kernel's launch: decides whether to measure it, and makes the launch either way.

use std::sync::Arc;
use std::time::Instant;

use warpmeter_proto::ShapeId;
use warpmeter_sass::Kind;

use super::method::Chooser;
use super::pending::PendingSample;
use super::request::{self, SampleRequest};
use super::{Collector, KernelState, Permits, Resolver, Shape, StreamState, Submit, autotuning};
use crate::budget;
use crate::driver::{Current, Launch, RelaxedCapture};
use crate::policy::{Draw, Measure, Plan, Selection};
use crate::registry::Module;
use crate::sys::stopwatch::Stopwatch;
use crate::twins::{FirstUse, Loader, PreloadedFunction, Preloader, Preloads, TwinFinder};

/// A launch that might be measured.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub stream: &'a Arc<StreamState>,
    pub kernel: &'a Arc<KernelState>,
    pub shape: &'a Arc<Shape>,
    pub launch: &'a Launch,
}

#[derive(Clone, Copy)]
pub struct SelectedLaunch {
    pub shape: ShapeId,
    /// Whether it was selected only because its shape is new: as its very first launch, or without credit.
    pub is_of_new_shape: bool,
    /// The launches that it stands for.
    pub weight: f64,
}

/// The slow path may resolve handles, build and load twins, and collect results, so it has the parts for all three.
#[derive(Clone, Copy)]
pub struct Sampler<'a> {
    pub resolver: Resolver<'a>,
    pub finder: TwinFinder<'a>,
    pub collector: Collector<'a>,
    pub preloads: &'a Preloads,
    pub permits: &'a Permits,
}

impl Sampler<'_> {
    /// Makes a launch, measured or not.
    ///
    /// `plan` is the one that this thread has followed since its last slow path for the shape, and is replaced by the
    /// next. `is_only_stream` says that the thread has lately used no other. `first_use` is dropped once the launch has
    /// its twin or has to do without.
    ///
    /// If it was selected, this gives the record that it was counted in, unless the program may be timing it.
    pub fn launch(
        &self,
        candidate: Candidate<'_>,
        call: &dyn Submit,
        draw: Draw,
        plan: &mut Option<Plan>,
        is_only_stream: bool,
        first_use: Option<FirstUse<'_>>,
    ) -> Option<SelectedLaunch> {
        let (Candidate { stream, kernel, shape, .. }, loader) = (candidate, self.finder.loader);
        let first_launch = if plan.is_none() { shape.take_first_launch() } else { None };
        let (is_first, launches) = (first_launch.is_some(), loader.region.counter.launches(shape.id));
        // The process's very first launch is slow in any case, so no autotuner can be relying on its time.
        let is_very_first = if is_first { loader.schedule.note_kernel() } else { false };
        let is_protected = !is_very_first && shape.autotuning.is_protected(launches);
        if !is_protected {
            if is_first {
                self.prepare_preloaded_before(kernel);
            }
            loader.before_launch(&stream.drain, is_first, is_only_stream);
        }

        let started = Instant::now();
        let request = if let Some(exact) = loader.config.exact {
            if loader.budget.settings.is_enabled() { Some(SampleRequest::Exact(exact)) } else { None }
        } else if is_first {
            self.request_first(candidate, is_protected)
        } else {
            self.request_later(candidate, draw, plan, launches, is_protected)
        };
        loader.budget.spend_on_hooks(loader.region, started.elapsed());
        let candidate = Candidate { shape: first_launch.unwrap_or(shape), ..candidate };
        let weight = match request {
            Some(SampleRequest::Selected(it) | SampleRequest::SelectedAndAwaited(it) | SampleRequest::ByEvents(it)) => {
                it.weight
            }
            _ => 1.0,
        };
        let selected = if request.is_some() && !is_protected {
            let is_of_new_shape = is_first || matches!(request, Some(SampleRequest::ByEvents(_)));
            Some(SelectedLaunch { shape: candidate.shape.id, is_of_new_shape, weight })
        } else {
            None
        };
        let (mut sample, mut _permit) = (None, None);
        if let Some(request) = request {
            shape.autotuning.note_sample(launches);
            _permit = self.permits.take();
            sample = self.prepare(candidate, request, _permit.is_some());
        }
        drop(first_use);

        loader.quiesce.submit(&stream.drain, kernel.kernel.may_wait(), || {
            let count = || loader.region.counter.add(candidate.shape.id, 1);
            if let Some((sample, _current)) = sample {
                return sample.launch(&self.collector, call, count);
            }
            let is_accepted = call.original();
            if is_accepted {
                count();
            }
            is_accepted
        });
        if request.is_some() {
            loader.budget.bucket().end_forced_timing();
        }
        selected
    }

    /// For a shape's very first launch. `is_protected` says that the program may be timing it for an autotuner.
    fn request_first(
        &self,
        Candidate { kernel, shape, .. }: Candidate<'_>,
        is_protected: bool,
    ) -> Option<SampleRequest> {
        let Loader { region, budget, .. } = self.finder.loader;
        if budget.is_off() {
            if let Some(reason) = budget.settings.why_halted()
                && kernel.twins.arch.is_some()
            {
                region.set_reason(kernel.kernel.id, reason);
            }
            return None;
        }
        if is_protected && kernel.twins.arch.is_some() {
            region.set_reason(kernel.kernel.id, autotuning::REASON);
        }
        let is_allowed = budget.allows(0.0) || request::force_timing(budget, shape);
        let request = if is_protected { SampleRequest::FirstByEvents } else { SampleRequest::First };
        if is_allowed { Some(request) } else { None }
    }

    /// For a launch after so many `launches` of its shape. It renews the `plan`.
    fn request_later(
        &self,
        Candidate { kernel, shape, .. }: Candidate<'_>,
        draw: Draw,
        plan: &mut Option<Plan>,
        launches: u64,
        is_protected: bool,
    ) -> Option<SampleRequest> {
        let (Loader { budget, schedule, .. }, now) = (self.finder.loader, budget::now());
        let next = request::replan(budget, schedule, kernel, shape, launches, now);
        // The old plan's rate decided that this launch came here, so only that rate gives its true weight.
        let rate = plan.replace(next).unwrap_or(next).rate(draw.measure());
        if is_protected {
            return None;
        }
        let now = budget.slot_time(now);
        let request = request::within_budget(budget, kernel, shape, rate.select(draw, now), now)?;
        // Preparing a sample takes calls of the driver, which would be wasted while its twin is on its way.
        if let SampleRequest::Selected(Selection { measure, .. }) = request {
            let needs_twin = measure == Measure::Counts || !shape.history().cannot_await_timing_twin(now);
            let kind = if measure == Measure::Counts { Kind::Counting } else { Kind::Timing };
            if needs_twin && self.finder.is_on_its_way(&kernel.twins, kind) {
                return None;
            }
        }
        Some(request)
    }

    /// Gives the sample, with its context made current.
    fn prepare(
        &self,
        candidate: Candidate<'_>,
        request: SampleRequest,
        may_run_twin: bool,
    ) -> Option<(PendingSample, Current)> {
        let (Self { finder, collector, .. }, stopwatch) = (*self, Stopwatch::start());
        let prepare = || {
            let (current, _relaxed) = (candidate.stream.enter()?, RelaxedCapture::new());
            collector.collect(&candidate.stream.context);
            let chooser = Chooser { finder, collector, candidate, may_run_twin, current: &current };
            let method = chooser.choose(request)?;
            let has_room = collector.await_room(&candidate.stream.context, 1);
            let sample = if has_room { PendingSample::new(&collector, candidate, method, &current) } else { None };
            Some((sample?, current))
        };
        let prepared = prepare();
        finder.loader.budget.spend(finder.loader.region, stopwatch.cost());
        prepared
    }

    fn prepare_preloaded_before(&self, kernel: &KernelState) {
        let Loader { config, region, budget, .. } = self.finder.loader;
        let prepare_twin = &|module: &Module, function| self.prepare_preloaded(module, function);
        let preloader = Preloader { preloads: self.preloads, config, budget, prepare_twin };
        if let Some(spent) = preloader.before_first_launch(&kernel.kernel) {
            region.add_overhead(spent);
        }
    }

    /// Gives a counting twin to a function that the program has loaded and not launched. False if the process is busy.
    pub fn prepare_preloaded(&self, module: &Module, function: PreloadedFunction) -> bool {
        let (Loader { quiesce, schedule, .. }, _relaxed) = (self.finder.loader, RelaxedCapture::new());
        // Resolving a kernel finishes its loading, which could wait for the GPU.
        let Some(gate) = quiesce.try_stop() else { return false };
        let Some(alive) = quiesce.teardown.hold_off() else { return false };
        let resolve = || {
            if !module.is_loaded() || !quiesce.streams.has_context(function.context, function.context_id) {
                return None;
            }
            let current = function.context.enter().ok()?;
            let context = self.resolver.context(function.context, &current)?;
            Some((self.resolver.kernel(&context, function.handle, &current)?, context))
        };
        let resolved = resolve();
        drop((gate, alive));
        if let Some((kernel, context)) = resolved {
            schedule.note_kernel();
            self.finder.prepare_for_any_launch(&context.twins, &kernel.twins);
        }
        true
    }
}
