//! Gives counting twins to kernels that the program loads ahead of their use.
//!
//! A program does that because it knows that the GPU will not be idle later, as when a kernel stays resident. So its
//! own loading is the last chance to load a twin. A function counts as preloaded once the program has gone on to load
//! or launch another without having launched it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use warpmeter_proto::{Origin, Tally};

use super::{lazy_loading, loads, twins};
use crate::cuda::{self, Function, Relaxed};
use crate::monitor::Monitor;
use crate::quiesce;
use crate::registry::{Kernel, Module};

/// The most functions that are considered, and the most time that they may take in all.
const MAX_FUNCTIONS: usize = 256;
const MAX_TIME: Duration = Duration::from_millis(50);
/// One call of the program's begins no further twin after this long.
const MAX_TIME_IN_A_CALL: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Preloads(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each function that has been loaded or launched, with its handle while it still wants a twin.
    functions: Vec<Entry>,
    spent: Duration,
}

struct Entry {
    module: Arc<Module>,
    symbol: Arc<str>,
    waiting: Option<Handle>,
}

/// A function's handle ends with its context, though a reset leaves the library and the context's own handle.
#[derive(Clone, Copy)]
struct Handle {
    function: Function,
    context: cuda::Context,
    context_id: u64,
}

impl State {
    fn is_over(&self) -> bool {
        self.functions.len() >= MAX_FUNCTIONS || self.spent >= MAX_TIME
    }

    /// The index of a function's entry, which is added with this handle if it is new.
    fn entry(&mut self, module: &Arc<Module>, symbol: &Arc<str>, waiting: Option<Handle>) -> usize {
        let known = self.functions.iter().position(|it| Arc::ptr_eq(&it.module, module) && it.symbol == *symbol);
        known.unwrap_or_else(|| {
            self.functions.push(Entry { module: Arc::clone(module), symbol: Arc::clone(symbol), waiting });
            self.functions.len() - 1
        })
    }
}

/// A call has returned in which the driver may have loaded code, having `waited` for the GPU.
pub fn after_program_load(monitor: &'static Monitor, function: Option<Function>, waited: Duration) {
    if let Some((function, context)) = function.zip(cuda::Context::current()) {
        note_loaded(monitor, function, context, waited);
    }
    loads::after_wait(monitor, waited);
}

fn note_loaded(monitor: &'static Monitor, function: Function, context: cuda::Context, waited: Duration) {
    let Some(mut state) = state_if_wanted(monitor) else { return };
    let Some(known) = monitor.modules.known(function) else { return };
    let Some(module) = known.module.filter(|it| it.origin == Origin::Program && twins::is_small(it)) else { return };
    if !monitor.streams.knows_current_context() {
        monitor.streams.note_current_context();
    }
    let Ok(context_id) = context.id() else { return };
    let newest = state.entry(&module, &known.symbol, Some(Handle { function, context, context_id }));
    // Its first launch is likely to follow, and can make a better twin. But if the load had to wait for kernels that
    // were running, other threads may have filled the GPU again by then.
    let has_stopped_the_gpu = waited >= lazy_loading::STALLED && monitor.loads.has_begun();
    make_twins(monitor, &mut state, (!has_stopped_the_gpu).then_some(newest), MAX_TIME_IN_A_CALL);
}

/// A kernel is about to have its first launch, which may keep the GPU busy from now on.
pub fn before_first_launch(monitor: &'static Monitor, kernel: &Kernel) {
    let Some(mut state) = state_if_wanted(monitor) else { return };
    if let Some(module) = kernel.module.as_ref().filter(|module| twins::is_small(module)) {
        let index = state.entry(module, &kernel.symbol, None);
        state.functions[index].waiting = None;
    }
    make_twins(monitor, &mut state, None, MAX_TIME_IN_A_CALL);
}

fn state_if_wanted(monitor: &'static Monitor) -> Option<std::sync::MutexGuard<'static, State>> {
    let mut state = monitor.preloads.0.try_lock().ok()?;
    if monitor.exact.is_some() || monitor.budget.is_off() || state.is_over() {
        // The entries keep their modules' images alive.
        state.spent = if state.is_over() { MAX_TIME } else { state.spent };
        state.functions.clear();
        return None;
    }
    state.functions.retain(|entry| entry.module.is_loaded());
    Some(state)
}

/// The time is overhead, but is not taken from the budget, which the kernels that do run need for their first samples.
fn make_twins(monitor: &'static Monitor, state: &mut State, except: Option<usize>, limit: Duration) {
    let (started, limit) = (Instant::now(), limit.min(MAX_TIME - state.spent));
    let mut has_made_any = false;
    for (_, entry) in state.functions.iter_mut().enumerate().filter(|(index, _)| Some(*index) != except) {
        let Some(handle) = entry.waiting else { continue };
        if started.elapsed() >= limit || make_twin(monitor, &entry.module, handle).is_none() {
            break;
        }
        (entry.waiting, has_made_any) = (None, true);
    }
    if has_made_any && let Some(region) = monitor.region() {
        state.spent += started.elapsed();
        region.counter.tally(Tally::OverheadNanos, started.elapsed().as_nanos() as u64);
    }
}

/// `None` if the process is not idle.
fn make_twin(monitor: &'static Monitor, module: &Module, handle: Handle) -> Option<()> {
    let Handle { function, context, context_id } = handle;
    let _relaxed = Relaxed::new();
    // Looking a kernel up finishes its loading, which could wait for the GPU.
    let gate = quiesce::try_stop(monitor)?;
    let alive = monitor.contexts.keep_alive()?;
    let look_up = || {
        if !module.is_loaded() || !monitor.streams.has_context(context, context_id) {
            return None;
        }
        let current = context.enter().ok()?;
        let context = monitor.contexts.get(monitor, context, &current)?;
        Some((context.kernel(monitor, function, &current)?, context))
    };
    let found = look_up();
    drop((gate, alive));
    if let Some((kernel, context)) = found {
        monitor.loads.begin();
        if twins::make_for_any_launch(monitor, &context, &kernel) {
            loads::try_now(monitor);
        }
    }
    Some(())
}
