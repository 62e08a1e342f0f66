//! Loads twins into a context, at moments when that can harm nothing: see [`crate::gate`].

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::idle;
use super::shadow::Shadows;
use super::twins::{self, Key, State, Twin, Urgency};
use crate::cuda::{self, Current, FunctionAttribute};
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::registry::{Context, Kernel};

/// The longest that the first launches of a process wait for the GPU.
const START_PATIENCE: Duration = Duration::from_millis(2);
/// A GPU that has not been found idle for this long is always busy, and waiting for it is free.
const ALWAYS_BUSY: Duration = Duration::from_secs(2);
const BUSY_PATIENCE: Duration = Duration::from_millis(500);
/// The pause between looks at the GPU, and the longest that one visit goes on loading.
const PAUSE: Duration = Duration::from_millis(5);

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
    /// When the GPU was first and last found busy since it was last idle.
    busy: Option<(Instant, Instant)>,
}

impl Dock {
    pub(super) fn add(&mut self, kernel: &Arc<Kernel>, key: Key, token: Arc<()>) {
        self.waiting.push_back(Waiting { kernel: Arc::clone(kernel), key, _token: token });
    }

    pub fn retire(&mut self, modules: Vec<cuda::Module>) {
        self.retired.extend(modules);
    }

    /// How long to wait for the GPU outside `--exact`, or `None` to not even look.
    fn patience(&self, urgency: Urgency) -> Option<Duration> {
        match self.busy {
            _ if self.waiting.is_empty() && !self.shadows.has_orders() => None,
            _ if urgency == Urgency::Start => Some(START_PATIENCE),
            Some((_, last)) if last.elapsed() < PAUSE => None,
            Some((first, last)) if last - first > ALWAYS_BUSY => Some(BUSY_PATIENCE),
            _ => Some(Duration::ZERO),
        }
    }
}

/// Loads the twins that are made, and says whether the GPU allowed it. The caller is outside the gate.
pub fn load_waiting(monitor: &'static Monitor, context: &Context, urgency: Urgency) -> bool {
    let patience = lock(&context.dock).patience(urgency);
    let mut gate = None;
    let is_idle = || {
        gate = gate.take().or_else(|| monitor.gate.close());
        let _alive = monitor.contexts.keep_alive().filter(|_| context.is_alive())?;
        gate.as_ref().map_or(Some(false), |gate| idle::is_idle(monitor, context, gate))
    };
    let started = Instant::now();
    let idle = match patience {
        _ if urgency == Urgency::Exact => idle::wait_exactly(monitor, context, is_idle),
        None => return false,
        Some(patience) => idle::wait(patience, is_idle),
    };
    if idle && patience == Some(BUSY_PATIENCE) {
        monitor.budget.excuse(started.elapsed());
    }
    let now = Instant::now();
    let alive = monitor.contexts.keep_alive().filter(|_| idle && context.is_alive());
    let Some(current) = alive.as_ref().and_then(|_| context.handle.enter().ok()) else {
        let mut dock = lock(&context.dock);
        let first = dock.busy.filter(|_| patience != Some(BUSY_PATIENCE)).map_or(now, |(first, _)| first);
        dock.busy = Some((first, now));
        return false;
    };

    let retired = {
        let mut dock = lock(&context.dock);
        dock.busy = None;
        std::mem::take(&mut dock.retired)
    };
    for module in retired {
        let _ = current.unload(module);
    }
    Shadows::make(monitor, context, &current);
    let has_results = super::flights::allocate(context, &current);
    // Waiting for the GPU again would cost more than loading all that there is.
    while urgency == Urgency::Exact
        || patience == Some(BUSY_PATIENCE)
        || now.elapsed() < PAUSE
        || urgency == Urgency::Start
    {
        let Some(Waiting { kernel, key, .. }) = lock(&context.dock).waiting.pop_front() else { break };
        let made = match lock(&kernel.twins).get(key) {
            Some(State::Made(made)) => Arc::clone(made),
            _ => continue,
        };
        let started = Instant::now();
        match has_results
            .map_err(|status| format!("there is no memory for its results ({status})"))
            .and_then(|()| load(&kernel, key, &made, &current))
        {
            Ok(twin) => {
                log!(monitor, "loaded a {:?} twin in {:.1?}: {}", key.kind, started.elapsed(), kernel.symbol);
                lock(&kernel.twins).set(key, State::Loaded(Arc::new(twin)));
            }
            Err(reason) => twins::decline(monitor, &kernel, |it| *it == key, &reason),
        }
    }
    true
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
        Ok(Twin { kind: key.kind, module, function, constants, parameters, results_offset, why_spoiled })
    };
    finish().inspect_err(|_| _ = current.unload(module))
}
