//! Gives counting twins to kernels that the program loads ahead of their use.
//!
//! A program does that because it knows that the GPU will not be idle later, as when a kernel stays resident. So its
//! own loading is the last chance to load a twin. A function counts as preloaded once the program has gone on to load
//! or launch another without having launched it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use warpmeter_proto::Origin;

use super::builder::is_small;
use super::{LoadSchedule, lazy_loading};
use crate::budget::Budget;
use crate::config::Config;
use crate::driver::{self, Function};
use crate::quiesce::Streams;
use crate::registry::{Kernel, Module, Modules};

/// The most functions that are considered, and the most time that they may take in all.
const MAX_FUNCTIONS: usize = 256;
const MAX_TIME: Duration = Duration::from_millis(50);
/// One call of the program's begins no further twin after this long.
const MAX_TIME_IN_A_CALL: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Preloads(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each function that has been loaded or launched.
    functions: Vec<Entry>,
    spent: Duration,
}

struct Entry {
    module: Arc<Module>,
    symbol: Arc<str>,
    /// Its handle, while it still wants a twin.
    waiting: Option<PreloadedFunction>,
}

/// A function's handle ends with its context, though a reset leaves the library and the context's own handle.
#[derive(Clone, Copy)]
pub struct PreloadedFunction {
    pub handle: Function,
    pub context: driver::Context,
    pub context_id: u64,
}

impl State {
    fn is_exhausted(&self) -> bool {
        self.functions.len() >= MAX_FUNCTIONS || self.spent >= MAX_TIME
    }

    /// The index of a function's entry, which is added with this handle if it is new.
    fn entry(&mut self, module: &Arc<Module>, symbol: &Arc<str>, waiting: Option<PreloadedFunction>) -> usize {
        let known = self.functions.iter().position(|it| Arc::ptr_eq(&it.module, module) && it.symbol == *symbol);
        known.unwrap_or_else(|| {
            self.functions.push(Entry { module: Arc::clone(module), symbol: Arc::clone(symbol), waiting });
            self.functions.len() - 1
        })
    }
}

/// Its methods give the time that they spent on twins. That is overhead, but is not to be taken from the budget, which
/// the kernels that do run need for their first samples.
#[derive(Clone, Copy)]
pub struct Preloader<'a> {
    pub preloads: &'a Preloads,
    pub config: &'a Config,
    pub budget: &'a Budget,
    /// Builds and loads the twin of a function of this module. It says false if the process is not idle.
    pub prepare_twin: &'a dyn Fn(&Module, PreloadedFunction) -> bool,
}

impl Preloader<'_> {
    /// The program has loaded a function into the current context, having `waited` for the GPU.
    pub fn after_load(
        &self,
        modules: &Modules,
        streams: &Streams,
        schedule: &LoadSchedule,
        handle: Function,
        waited: Duration,
    ) -> Option<Duration> {
        let context = driver::Context::current()?;
        let mut state = self.state_if_wanted()?;
        let known = modules.known(handle)?;
        let module = known.module.filter(|module| module.origin == Origin::Program && is_small(module))?;
        if !streams.knows_current_context() {
            streams.note_current_context();
        }
        let function = PreloadedFunction { handle, context, context_id: context.id().ok()? };
        let newest = state.entry(&module, &known.symbol, Some(function));
        // Its first launch is likely to follow, and can build a better twin. But if the load had to wait for kernels
        // that were running, other threads may have filled the GPU again by then.
        let has_stopped_the_gpu = waited >= lazy_loading::STALLED && schedule.has_seen_a_kernel();
        self.prepare_twins(&mut state, if has_stopped_the_gpu { None } else { Some(newest) })
    }

    /// A kernel is about to have its first launch, which may keep the GPU busy from now on.
    pub fn before_first_launch(&self, kernel: &Kernel) -> Option<Duration> {
        let mut state = self.state_if_wanted()?;
        if let Some(module) = &kernel.module
            && is_small(module)
        {
            let index = state.entry(module, &kernel.symbol, None);
            state.functions[index].waiting = None;
        }
        self.prepare_twins(&mut state, None)
    }

    fn state_if_wanted(&self) -> Option<MutexGuard<'_, State>> {
        let mut state = self.preloads.0.try_lock().ok()?;
        if state.is_exhausted() {
            state.spent = MAX_TIME;
        }
        if self.config.is_exact() || self.budget.is_off() || state.is_exhausted() {
            // The entries keep their modules' images alive.
            state.functions.clear();
            return None;
        }
        state.functions.retain(|entry| entry.module.is_loaded());
        Some(state)
    }

    fn prepare_twins(&self, state: &mut State, except: Option<usize>) -> Option<Duration> {
        let (started, limit) = (Instant::now(), MAX_TIME_IN_A_CALL.min(MAX_TIME - state.spent));
        let mut has_prepared_any = false;
        for (_, entry) in state.functions.iter_mut().enumerate().filter(|(index, _)| Some(*index) != except) {
            let Some(function) = entry.waiting else { continue };
            if started.elapsed() >= limit {
                break;
            }
            let was_idle = (self.prepare_twin)(&entry.module, function);
            if !was_idle {
                break;
            }
            (entry.waiting, has_prepared_any) = (None, true);
        }
        if !has_prepared_any {
            return None;
        }
        let spent = started.elapsed();
        state.spent += spent;
        Some(spent)
    }
}
