//! The twins that wait to be loaded into a context, and their loading.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::results;
use super::shadow::Shadows;
use super::twins::{self, Key, State, Twin};
use crate::cuda::{self, Current, FunctionAttribute};
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::quiesce::gate::Closed;
use crate::registry::{Context, Kernel};

struct Waiting {
    kernel: Arc<Kernel>,
    key: Key,
    /// Counts the twins that wait in all contexts.
    _token: Arc<()>,
}

#[derive(Default)]
pub struct Dock {
    waiting: VecDeque<Waiting>,
    pub(super) shadows: Shadows,
    /// The twins of kernels that the program has unloaded.
    retired: Vec<cuda::Module>,
}

impl Dock {
    /// One that a launch is waiting for comes first.
    pub(super) fn add(&mut self, kernel: &Arc<Kernel>, key: Key, is_awaited: bool, token: Arc<()>) {
        let waiting = Waiting { kernel: Arc::clone(kernel), key, _token: token };
        if is_awaited { self.waiting.push_front(waiting) } else { self.waiting.push_back(waiting) }
    }

    pub fn retire(&mut self, modules: Vec<cuda::Module>) {
        self.retired.extend(modules);
    }

    fn has_work(&self) -> bool {
        !self.waiting.is_empty() || self.shadows.has_orders()
    }
}

/// Loads what waits in each context, at least one thing of each, until `must_stop`. The process must be quiescent.
pub fn load_all(monitor: &'static Monitor, _: &Closed<'_>, must_stop: impl Fn() -> bool) {
    let Some(_alive) = monitor.contexts.keep_alive() else { return };
    for context in monitor.contexts.all() {
        let has_work = lock(&context.dock).has_work();
        if (has_work || lock(&context.results).lacks_slots())
            && context.is_alive()
            && let Ok(current) = context.handle.enter()
        {
            load_into(monitor, &context, &current, &must_stop);
        }
    }
}

fn load_into(monitor: &'static Monitor, context: &Context, current: &Current, must_stop: impl Fn() -> bool) {
    Shadows::make(monitor, context, current);
    let has_results = results::allocate(monitor, context, current);
    loop {
        let Some(Waiting { kernel, key, .. }) = lock(&context.dock).waiting.pop_front() else { break };
        let made = match lock(&kernel.twins).get(key) {
            Some(State::Made(made)) => Arc::clone(made),
            _ => continue,
        };
        let started = Instant::now();
        match has_results
            .map_err(|status| format!("there is no memory for its results ({status})"))
            .and_then(|()| load(&kernel, key, &made, current))
        {
            Ok(twin) => {
                log!(monitor, "loaded a {:?} twin in {:.1?}: {}", key.kind, started.elapsed(), kernel.symbol);
                lock(&kernel.twins).set(key, State::Loaded(Arc::new(twin)));
            }
            Err(reason) => twins::decline(monitor, &kernel, |it| *it == key, &reason),
        }
        if must_stop() {
            break;
        }
    }
    // At least as many go as a visit tends to add, so they cannot pile up.
    for unloaded in 0.. {
        let Some(module) = lock(&context.dock).retired.pop() else { break };
        let _ = current.unload(module);
        if unloaded >= 2 && must_stop() {
            break;
        }
    }
}

fn load(kernel: &Kernel, key: Key, made: &warpmeter_sass::Twin, current: &Current) -> Result<Twin, String> {
    let original = kernel.module.as_ref().filter(|module| module.is_loaded()).ok_or("its module was unloaded")?;
    let cubin =
        made.link(|variable| original.address_of(&variable.name, variable.size)).map_err(|it| it.to_string())?;
    let refused = |status| format!("the driver refused its twin ({status})");
    let module = current.load(&cubin).map_err(refused)?;

    let finish = || {
        let function = module.function(&kernel.symbol).map_err(refused)?;
        function.finish_loading();
        // A launch that needs more stack than the context has makes the driver wait and allocate.
        let stack = |function: cuda::Function| {
            function.attribute(FunctionAttribute::LocalBytes).map(|bytes| bytes as usize).map_err(refused)
        };
        if stack(function)? > stack(kernel.function)?.max(current.stack_limit().map_err(refused)?) {
            return Err(String::from("it has no registers to spare, and no stack either"));
        }
        let copy = |variable: &warpmeter_sass::Variable| {
            let ends =
                module.variable(false, &variable.name).ok().zip(original.address_of(&variable.name, variable.size));
            let missing = || warpmeter_sass::Decline::Variable(variable.name.clone()).to_string();
            ends.map(|((to, _), from)| [to, from, variable.size]).ok_or_else(missing)
        };
        let constants = made.constants().iter().map(copy).collect::<Result<_, _>>()?;
        let (parameters, results_offset, why_spoiled) = (made.parameters, made.results_offset, made.why_spoiled);
        let constant_names = made.constants().iter().map(|variable| variable.name.clone()).collect();
        let (kind, borrows) = (key.kind, made.borrows);
        Ok(Twin { kind, module, function, borrows, constants, constant_names, parameters, results_offset, why_spoiled })
    };
    finish().inspect_err(|_| _ = current.unload(module))
}
