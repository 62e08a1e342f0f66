//! A *shadow* is a second executable of a graph, which is launched in the graph's place when nodes are to run twins.
//!
//! A node whose function has ever been changed is slower for good, so the program's own executable is left alone
//! wherever possible. Executables take GPU memory, so a context's shadows are a cache that evicts the oldest.
//!
//! On an H200 a changed node takes about 0.4 us longer, and no update undoes that. A shadow is made from a clone of the
//! graph, which takes about 3 KB for each node. A graph that the program has updated has no shadow, nor has one with
//! event, host or semaphore nodes. Twins then go into its own executable, and always into the same few nodes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::load_queue::PendingLoad;
use super::{ContextTwins, Loader};
use crate::config::log;
use crate::driver::{Current, Graph, GraphExec, RelaxedCapture};
use crate::quiesce::Quiesce;
use crate::registry::{self, Context, Handles};
use crate::sys::lock;

/// A context's shadows have this many nodes at most, unless there is only one. A node takes about 10 KB.
const MAX_NODES: usize = 1024;
/// None is evicted before it is this old, except under `--exact`.
const MIN_LIFETIME: Duration = Duration::from_secs(4);

enum State {
    Absent,
    Requested,
    Instantiated(GraphExec, Arc<Context>),
    /// The driver did not instantiate it.
    Refused,
    Ended,
}

pub enum ShadowLookup<'a> {
    Ready(ShadowGuard<'a>),
    Pending,
    Refused,
}

/// A shadow's executable, which is not destroyed while this lives.
pub struct ShadowGuard<'a> {
    pub exec: GraphExec,
    _state: MutexGuard<'a, State>,
}

pub struct Shadow {
    /// Cloned when the program instantiated its own.
    graph: Graph,
    flags: u64,
    nodes: usize,
    state: Mutex<State>,
}

impl Shadow {
    pub fn new(graph: Graph, flags: u64, nodes: usize) -> Self {
        Self { graph, flags, nodes, state: Mutex::new(State::Absent) }
    }

    /// Requests its executable if there is none. `--exact` waits for it, and calls `make_progress` meanwhile.
    pub fn find(
        self: &Arc<Self>,
        loader: &Loader<'_>,
        context: &ContextTwins,
        make_progress: impl Fn() -> bool,
    ) -> ShadowLookup<'_> {
        if let lookup @ (ShadowLookup::Ready(_) | ShadowLookup::Refused) = self.look_up() {
            return lookup;
        }
        self.request(context);
        if loader.config.is_exact() {
            loader.wait_and_load(make_progress);
        } else if loader.budget.is_starting() {
            loader.try_now();
        }
        self.look_up()
    }

    fn look_up(&self) -> ShadowLookup<'_> {
        let state = lock(&self.state);
        match *state {
            State::Instantiated(exec, _) => ShadowLookup::Ready(ShadowGuard { exec, _state: state }),
            State::Refused | State::Ended => ShadowLookup::Refused,
            State::Absent | State::Requested => ShadowLookup::Pending,
        }
    }

    fn request(self: &Arc<Self>, context: &ContextTwins) {
        let mut state = lock(&self.state);
        if matches!(*state, State::Absent) {
            *state = State::Requested;
            drop(state);
            let (generation, _pending) = (registry::generation(Handles::Functions), context.pending_load());
            let requests = &mut lock(&context.queue).shadows.requests;
            requests.retain(|request| !request.shadow.is_known_to_be(|state| matches!(state, State::Ended)));
            requests.push(Request { shadow: Arc::clone(self), generation, _pending });
        }
    }

    /// It never waits, and says no if another thread has the state locked.
    fn is_known_to_be(&self, test: impl Fn(&State) -> bool) -> bool {
        self.state.try_lock().is_ok_and(|state| test(&state))
    }

    /// The program has destroyed its executable, which waits for other threads' calls as this does.
    pub fn end(&self) {
        let _relaxed = RelaxedCapture::new();
        release(&mut lock(&self.state), State::Ended);
        self.graph.destroy();
    }

    /// The same after an update, which must not wait for them. False if it cannot be done now.
    pub fn try_end(&self, quiesce: &Quiesce) -> bool {
        let (Ok(mut state), _relaxed) = (self.state.try_lock(), RelaxedCapture::new()) else { return false };
        if matches!(*state, State::Instantiated(..)) {
            quiesce.try_alone(|| release(&mut state, State::Ended));
        } else {
            *state = State::Ended;
        }
        let has_ended = matches!(*state, State::Ended);
        if has_ended {
            self.graph.destroy();
        }
        has_ended
    }
}

/// Destroys the executable, if there is one. The driver frees one that is running when it is done.
fn release(state: &mut State, next: State) {
    let before = std::mem::replace(state, next);
    if let State::Instantiated(exec, context) = before
        && context.is_alive()
    {
        exec.destroy();
    }
}

struct Request {
    shadow: Arc<Shadow>,
    /// That of functions. If a module is unloaded meanwhile, the graph may have lost its kernels.
    generation: u64,
    _pending: PendingLoad,
}

/// Those of one context.
#[derive(Default)]
pub(super) struct Shadows {
    requests: Vec<Request>,
    /// Each with the time of its instantiation, the oldest first.
    cache: VecDeque<(Instant, Arc<Shadow>)>,
}

impl Shadows {
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Instantiating allocates, and so may wait for the GPU. The process must be quiescent.
    pub fn instantiate(context: &ContextTwins, is_exact: bool, _: &Current) {
        let Self { requests, mut cache } = std::mem::take(&mut lock(&context.queue).shadows);
        cache.retain(|(_, shadow)| !shadow.is_known_to_be(|state| !matches!(state, State::Instantiated(..))));
        for Request { shadow, generation, .. } in requests {
            let mut state = lock(&shadow.state);
            if !matches!(*state, State::Requested) {
                continue;
            }
            *state = State::Absent;
            if generation != registry::generation(Handles::Functions) {
                continue;
            }
            let fits = evict(&mut cache, shadow.nodes, is_exact);
            if fits {
                let exec = shadow.graph.instantiate(shadow.flags);
                log!("instantiated a graph of {} nodes again: {:?}", shadow.nodes, exec.map(drop));
                *state = exec.map_or(State::Refused, |exec| State::Instantiated(exec, Arc::clone(&context.context)));
                cache.push_back((Instant::now(), Arc::clone(&shadow)));
            }
        }
        lock(&context.queue).shadows.cache = cache;
    }
}

/// Makes room for a shadow of so many nodes, and says whether it may now be instantiated. Under `--exact` it always may.
fn evict(cache: &mut VecDeque<(Instant, Arc<Shadow>)>, nodes: usize, is_exact: bool) -> bool {
    while let Some((since, oldest)) = cache.front().cloned()
        && nodes + cache.iter().map(|(_, shadow)| shadow.nodes).sum::<usize>() > MAX_NODES
    {
        if !is_exact && since.elapsed() < MIN_LIFETIME {
            return false;
        }
        let Ok(mut state) = oldest.state.try_lock() else { return is_exact };
        if matches!(*state, State::Instantiated(..)) {
            release(&mut state, State::Absent);
        }
        cache.pop_front();
    }
    true
}
