//! A second executable of a graph, which is launched in its place when nodes are to run twins.
//!
//! A node whose function has ever been changed is slower for good, so the program's own executable
//! is left alone wherever possible.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::loads;
use crate::cuda::{Current, Event, Graph, GraphExec, Relaxed};
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::registry::{self, Context, Handles, Lane};

/// A context's executables have this many nodes at most, unless there is only one. A node takes about 10 KB.
const MOST_NODES: usize = 1024;
/// One that has had this long gives way to another.
const TURN: Duration = Duration::from_secs(4);

enum State {
    Unmade,
    Ordered,
    Made(GraphExec, Arc<Context>),
    /// The driver made none.
    Refused,
    Ended,
}

pub enum Found<'a> {
    Ready(Held<'a>),
    Coming,
    Refused,
}

/// An executable, which stays while this lives.
pub struct Held<'a> {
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
        Self { graph, flags, nodes, state: Mutex::new(State::Unmade) }
    }

    /// Orders its executable if there is none.
    pub fn find(self: &Arc<Self>, monitor: &'static Monitor, context: &Arc<Context>) -> Found<'_> {
        let look = || {
            let state = lock(&self.state);
            match *state {
                State::Made(exec, _) => Some(Found::Ready(Held { exec, _state: state })),
                State::Refused | State::Ended => Some(Found::Refused),
                State::Unmade | State::Ordered => None,
            }
        };
        if let Some(found) = look() {
            return found;
        }
        self.order(monitor, context.home());
        if monitor.exact.is_some() {
            loads::wait_and_load(monitor);
        } else if monitor.budget.is_starting() {
            loads::try_now(monitor);
        }
        look().unwrap_or(Found::Coming)
    }

    fn order(self: &Arc<Self>, monitor: &Monitor, context: &Arc<Context>) {
        let mut state = lock(&self.state);
        if matches!(*state, State::Unmade) {
            *state = State::Ordered;
            drop(state);
            let (functions, _token) = (registry::generation(Handles::Functions), monitor.workshop.token());
            let orders = &mut lock(&context.dock).shadows.orders;
            orders.retain(|order| !order.shadow.is(|state| matches!(state, State::Ended)));
            orders.push(Order { shadow: Arc::clone(self), context: Arc::clone(context), functions, _token });
        }
    }

    /// Never waits, and says no if the state is in use.
    fn is(&self, test: impl Fn(&State) -> bool) -> bool {
        self.state.try_lock().is_ok_and(|state| test(&state))
    }

    /// The program has destroyed or changed its executable.
    pub fn end(&self) {
        let _relaxed = Relaxed::new();
        release(&mut lock(&self.state), State::Ended);
        self.graph.destroy();
    }
}

/// An executable that is running is freed when it is done.
fn release(state: &mut State, next: State) {
    if let State::Made(exec, context) = std::mem::replace(state, next)
        && context.is_alive()
    {
        exec.destroy();
    }
}

struct Order {
    shadow: Arc<Shadow>,
    context: Arc<Context>,
    /// If a module is unloaded meanwhile, the graph may have lost its kernels.
    functions: u64,
    _token: Arc<()>,
}

/// Those of one context.
#[derive(Default)]
pub struct Shadows {
    orders: Vec<Order>,
    made: VecDeque<(Instant, Arc<Shadow>)>,
}

impl Shadows {
    pub fn has_orders(&self) -> bool {
        !self.orders.is_empty()
    }

    /// Instantiating allocates, and so may wait for the GPU, which must be idle.
    pub fn make(monitor: &Monitor, context: &Context, _: &Current) {
        let Self { orders, mut made } = std::mem::take(&mut lock(&context.dock).shadows);
        made.retain(|(_, it)| !it.is(|state| !matches!(state, State::Made(..))));
        for Order { shadow, context, functions, .. } in orders {
            let mut state = lock(&shadow.state);
            if !matches!(*state, State::Ordered) {
                continue;
            }
            *state = State::Unmade;
            if functions == registry::generation(Handles::Functions)
                && make_room(&mut made, shadow.nodes, monitor.exact.is_some())
            {
                let exec = shadow.graph.instantiate(shadow.flags);
                log!(monitor, "instantiated a graph of {} nodes again: {:?}", shadow.nodes, exec.map(drop));
                *state = exec.map_or(State::Refused, |exec| State::Made(exec, context));
                made.push_back((Instant::now(), Arc::clone(&shadow)));
            }
        }
        lock(&context.dock).shadows.made = made;
    }
}

fn make_room(made: &mut VecDeque<(Instant, Arc<Shadow>)>, nodes: usize, is_urgent: bool) -> bool {
    while let Some((since, oldest)) = made.front().cloned()
        && nodes + made.iter().map(|(_, it)| it.nodes).sum::<usize>() > MOST_NODES
    {
        let Some(mut state) = oldest.state.try_lock().ok().filter(|_| is_urgent || since.elapsed() >= TURN) else {
            return is_urgent;
        };
        if matches!(*state, State::Made(..)) {
            release(&mut state, State::Unmade);
        }
        made.pop_front();
    }
    true
}

/// The driver runs an executable's launches one after another, even in different streams. This
/// does the same for an executable and its shadow together.
#[derive(Default)]
pub struct Succession {
    /// That of the latest launch.
    lane: Option<Arc<Lane>>,
    has_moved: bool,
    fence: Option<(Event, Arc<Context>)>,
    /// Whether the fence follows the latest launch.
    is_fenced: bool,
}

impl Succession {
    /// Comes before each launch. Says whether the stream now waits for all earlier ones.
    pub fn begin(&mut self, lane: &Arc<Lane>) -> bool {
        let has_moved = self.lane.as_ref().is_some_and(|last| !Arc::ptr_eq(last, lane));
        self.has_moved |= has_moved;
        let fence = self.fence.as_ref().filter(|(_, context)| has_moved && self.is_fenced && context.is_alive());
        !has_moved || fence.is_some_and(|(event, _)| lane.stream.wait_for(*event).is_ok())
    }

    /// Whether it has an event to put behind a launch in this lane.
    pub fn can_fence(&mut self, lane: &Lane) -> bool {
        if self.fence.is_none() {
            let event = lane.enter_to_measure().and_then(|current| lane.context.take_event(&current).ok());
            self.fence = event.map(|event| (event, Arc::clone(&lane.context)));
        }
        self.fence.as_ref().is_some_and(|(_, context)| Arc::ptr_eq(context, &lane.context))
    }

    /// Comes after each launch that the driver accepted.
    pub fn end(&mut self, lane: &Arc<Lane>, was_shadow: bool) {
        self.lane = Some(Arc::clone(lane));
        self.is_fenced = (was_shadow || self.has_moved)
            && self.can_fence(lane)
            && self.fence.as_ref().is_some_and(|(event, _)| event.record(lane.stream).is_ok());
    }
}

impl Drop for Succession {
    fn drop(&mut self) {
        self.fence.iter().for_each(|(event, context)| context.return_events([*event]));
    }
}
