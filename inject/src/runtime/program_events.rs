//! What the program's loads, waits and ends of contexts mean for several parts at once.

use std::time::Duration;

use super::Runtime;
use crate::driver::{self, Function, Status};
use crate::measure::{self, AfterWait};
use crate::registry::{self, Context, Handles, Module};
use crate::sys::clock::CoarseTime;
use crate::twins::Preloader;
use crate::wall_time::HostCall;

impl Runtime {
    /// A call has returned in which the driver may have loaded code, or this `function`, having `waited` for the GPU.
    pub fn after_load(&'static self, function: Option<Function>, waited: Duration) {
        if let Some(function) = function {
            let Self { preloads, config, budget, modules, quiesce, load_schedule, .. } = self;
            let prepare_twin = &|module: &Module, function| {
                self.region().is_some_and(|region| self.sampler(region).prepare_preloaded(module, function))
            };
            let preloader = Preloader { preloads, config, budget, prepare_twin };
            let spent = preloader.after_load(modules, &quiesce.streams, load_schedule, function, waited);
            if let (Some(spent), Some(region)) = (spent, self.existing_region()) {
                region.add_overhead(spent);
            }
        }
        if let Some(region) = self.existing_region() {
            self.loader(region).after_wait(waited);
        }
    }

    #[inline]
    pub fn has_work_after_waits(&self) -> bool {
        measure::has_work_after_waits(&self.queues)
    }

    /// See [`AfterWait::due`].
    #[inline]
    pub fn due_after_wait(
        &self,
        waited: Option<Duration>,
        now: CoarseTime,
        covers_a_sample: impl FnOnce() -> bool,
    ) -> Option<AfterWait> {
        AfterWait::due(&self.config, &self.queues, &self.load_schedule, &self.polls, waited, now, covers_a_sample)
    }

    pub fn after_wait(&self, due: AfterWait) {
        // While another thread frees memory, the driver lets waits and queries pass, but would block the copy of a result
        // until the GPU is idle.
        if self.host_calls.is_in_progress(HostCall::Allocation) && !self.config.is_exact() {
            return;
        }
        if let Some(region) = self.existing_region() {
            due.run(&self.loader(region), &self.collector(region), &self.polls);
        }
    }

    pub fn report_fault(&self, fault: Status) {
        if let Some(region) = self.existing_region() {
            self.collector(region).report_fault(fault);
        }
    }

    /// Makes a `call` that may end the contexts which `may_end` picks. It gives the one that it is known to have ended.
    pub fn end_contexts(&self, may_end: impl Fn(&Context) -> bool, call: impl FnOnce() -> Option<driver::Context>) {
        if let Some(region) = self.existing_region() {
            for context in self.contexts.all().iter().filter(|it| may_end(&it.context)) {
                let _relaxed = driver::RelaxedCapture::new();
                self.hw_counters.finish(self.hw_parts(region), context);
                self.collector(region).finish(context);
            }
        }
        let forget = |handle| self.contexts.forget(&self.modules, &self.queues, &self.budget, handle);
        let call = || {
            let ending = self.contexts.all().into_iter().filter(|it| may_end(&it.context));
            let devices = Vec::from_iter(ending.map(|it| it.context.gpu.id));
            self.contexts.active_streams.await_queries_on(&devices, &self.quiesce.gate);
            let ended = call();
            registry::invalidate(Handles::LoadedCode);
            ended
        };
        self.quiesce.teardown.run(call, |ended, is_only_such_call| {
            if let Some(ended) = ended {
                forget(ended);
                self.quiesce.streams.forget_context(ended);
            }
            // While another such call is in progress, a listed context may be one that can no longer be asked.
            if is_only_such_call {
                for dead in self.contexts.all().iter().filter(|it| !it.context.is_alive()) {
                    forget(dead.context.handle);
                }
                self.quiesce.streams.forget_ended_contexts();
            }
        });
    }
}
