//! Every stream of the process, on every GPU, and whether the driver says that any has work.
//!
//! Created streams are listed by the hooks that create them. A query of a context's legacy stream also answers for
//! the per-thread default streams, which no other thread can name. A destroyed stream is followed by an event.

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::{Activity, ClosedGate};
use crate::driver::{self, Context, Event, Stream};
use crate::sys::{lock, thread};

/// Something that can be asked whether it has work.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Queue {
    Stream(Stream, Context),
    /// The last work of a destroyed stream.
    Destroyed(Event),
}

#[derive(Default)]
struct Inventory {
    /// With their ids, which show when one has ended.
    contexts: HashMap<Context, u64>,
    created: HashMap<Stream, Context>,
    /// Those of them that do not synchronise with the legacy stream.
    non_blocking: HashSet<Stream>,
    destroyed: VecDeque<(Event, Context)>,
    /// The streams on which a capture began and has not ended, each with its thread.
    captures: Vec<(Stream, usize)>,
    /// The calls in progress that may begin one.
    beginning: usize,
    last_busy: Option<Queue>,
    /// Those whose work may be waiting for the host or a peer, and whether some other may be. Only `--exact` asks.
    waiting: Vec<Queue>,
    is_any_other_waiting: bool,
}

#[derive(Default)]
pub struct Streams {
    /// Held during queries, since one would crash on a destroyed stream, and would invalidate a capture.
    inventory: Mutex<Inventory>,
    /// The captures, and those that may be beginning.
    captures: AtomicUsize,
    /// Changes when a context has ended.
    generation: AtomicU64,
}

thread_local! {
    /// The context that this thread last put into the inventory, and the generation then.
    static NOTED: Cell<Option<(Context, u64)>> = const { Cell::new(None) };
}

impl Streams {
    /// Lists a stream and its context. A default stream is that of the current context.
    pub fn add(&self, stream: Stream) {
        let Some((context, Ok(id))) = stream.context().map(|context| (context, context.id())) else { return };
        let is_blocking = stream.is_blocking();
        let mut inventory = lock(&self.inventory);
        if inventory.contexts.get(&context).is_some_and(|known| *known != id) {
            inventory.forget(context);
        }
        inventory.contexts.insert(context, id);
        if !stream.is_default() {
            inventory.created.insert(stream, context);
        }
        if is_blocking {
            inventory.non_blocking.remove(&stream);
        } else {
            inventory.non_blocking.insert(stream);
        }
    }

    /// Whether a stream may synchronise with the legacy stream of a context. It does not ask the driver about the
    /// stream, which could end a capture.
    pub fn may_sync_with_legacy(&self, stream: Stream, of: Context) -> bool {
        let current = if stream.is_default() { Context::current() } else { None };
        let inventory = lock(&self.inventory);
        let own = inventory.created.get(&stream).copied().or(current);
        // A green context may share its primary one's legacy stream.
        !inventory.non_blocking.contains(&stream) && (own.is_none_or(|own| own == of) || driver::has_green_contexts())
    }

    #[inline]
    pub fn knows_current_context(&self) -> bool {
        Context::current().is_none_or(|context| NOTED.get() == Some((context, self.generation.load(Acquire))))
    }

    pub fn note_current_context(&self) {
        let generation = self.generation.load(Acquire);
        self.add(Stream::LEGACY);
        NOTED.set(Context::current().map(|context| (context, generation)));
    }

    pub fn has_context(&self, context: Context, id: u64) -> bool {
        lock(&self.inventory).contexts.get(&context) == Some(&id)
    }

    pub fn contains(&self, stream: Stream) -> bool {
        lock(&self.inventory).created.contains_key(&stream)
    }

    /// Call it inside the gate, before the stream is destroyed. False if work is left that cannot be followed.
    pub fn remove(&self, stream: Stream) -> bool {
        let context = self.change(|inventory| {
            inventory.set_capturing(stream, false);
            inventory.last_busy.take_if(|queue| matches!(queue, Queue::Stream(it, _) if *it == stream));
            let is_it = |queue: &mut Queue| matches!(queue, Queue::Stream(it, _) if *it == stream);
            inventory.is_any_other_waiting |= inventory.waiting.extract_if(.., is_it).count() > 0;
            inventory.non_blocking.remove(&stream);
            inventory.created.remove(&stream)
        });
        let Some(context) = context else { return true };
        // A stream that cannot answer has faulted, or its work went into a graph.
        if Queue::Stream(stream, context).poll() != Activity::Busy {
            return true;
        }
        let Ok(event) = context.enter().and_then(|current| current.create_event()) else { return false };
        let Ok(()) = event.record(stream) else { return false };
        let mut inventory = lock(&self.inventory);
        // The program's call takes this context's lock in any case, but no other's.
        inventory.drop_finished_streams(|it| it == context);
        inventory.destroyed.push_back((event, context));
        true
    }

    pub fn forget_context(&self, destroyed: Context) {
        self.change(|inventory| inventory.forget(destroyed));
        self.generation.fetch_add(1, Release);
    }

    pub fn forget_ended_contexts(&self) {
        let contexts = lock(&self.inventory).contexts.clone();
        for (context, _) in contexts.into_iter().filter(|(context, id)| context.id() != Ok(*id)) {
            self.forget_context(context);
        }
    }

    /// While this is false, no stream needs asking whether it is being captured.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.captures.load(Relaxed) != 0
    }

    /// Makes a call that may begin or end a capture on this stream. No stream is queried meanwhile.
    pub fn change_capture(&self, stream: Stream, call: impl FnOnce()) {
        self.change(|inventory| inventory.beginning += 1);
        call();
        let is_capturing = stream.is_known_to_capture();
        self.change(|inventory| {
            inventory.beginning -= 1;
            inventory.set_capturing(stream, is_capturing);
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut Inventory) -> T) -> T {
        let mut inventory = lock(&self.inventory);
        let result = change(&mut inventory);
        self.captures.store(inventory.captures.len() + inventory.beginning, Relaxed);
        result
    }

    /// Work has been submitted that may wait for the host or a peer. `stream` need not be one: it is then anywhere.
    pub fn note_waiting(&self, stream: Stream) {
        let mut inventory = lock(&self.inventory);
        let queue = match inventory.created.get(&stream) {
            Some(context) => Some(Queue::Stream(stream, *context)),
            None if stream.is_default() => Context::current().map(|context| Queue::Stream(Stream::LEGACY, context)),
            None => None,
        };
        match queue {
            Some(queue) if !inventory.waiting.contains(&queue) => inventory.waiting.push(queue),
            Some(_) => {}
            None => inventory.is_any_other_waiting = true,
        }
    }

    pub fn note_waiting_anywhere(&self) {
        lock(&self.inventory).is_any_other_waiting = true;
    }

    /// False only if all such work has ended. No context may end meanwhile.
    pub fn is_any_waiting(&self) -> bool {
        let activity = self.poll(|inventory| {
            inventory.waiting.retain(|queue| queue.poll() != Activity::Idle);
            Activity::idle_if(inventory.waiting.is_empty() && !inventory.is_any_other_waiting)
        });
        activity != Activity::Idle
    }

    /// Whether this is the stream that was last found busy. The legacy one stands for the other default streams.
    pub fn was_last_busy(&self, stream: Stream) -> bool {
        let is_it = |last: Stream| last == stream || last.is_default() && stream.is_default();
        let last_busy = self.inventory.try_lock().ok().and_then(|inventory| inventory.last_busy);
        matches!(last_busy, Some(Queue::Stream(last, _)) if is_it(last))
    }

    /// Asks only what was last found busy. No context may end meanwhile and the gate must be empty, as for the next.
    pub(super) fn poll_last_busy(&self, _: &ClosedGate<'_>) -> Activity {
        self.poll(|inventory| inventory.last_busy.map_or(Activity::Idle, Queue::poll))
    }

    /// Asks everything, `except` for one stream of a context.
    pub(super) fn poll_all(&self, except: Option<(Stream, Context)>, _: &ClosedGate<'_>) -> Activity {
        // The legacy stream answers for every blocking one, so it would report that stream's work.
        let legacy = except.filter(|(stream, _)| stream.is_blocking()).map(|(_, it)| Queue::Stream(Stream::LEGACY, it));
        let skipped = [except.map(|(stream, context)| Queue::Stream(stream, context)), legacy];
        self.poll(|inventory| {
            inventory.drop_finished_streams(|_| true);
            let created = inventory.created.iter().map(|(stream, context)| Queue::Stream(*stream, *context));
            let legacy = inventory.contexts.keys().map(|context| Queue::Stream(Stream::LEGACY, *context));
            let destroyed = inventory.destroyed.iter().map(|(event, _)| Queue::Destroyed(*event));
            let all = inventory.last_busy.into_iter().chain(destroyed).chain(created).chain(legacy);
            let mut answers = all.filter(|queue| !skipped.contains(&Some(*queue))).map(|queue| (queue, queue.poll()));
            let Some((queue, activity)) = answers.find(|(_, activity)| *activity != Activity::Idle) else {
                inventory.is_any_other_waiting &= except.is_some();
                return Activity::Idle;
            };
            inventory.last_busy = Some(queue);
            activity
        })
    }

    /// True if this thread's default stream has work that the legacy stream's query does not show. CUDA's rules imply
    /// that it does, but do not promise it, so it is checked after launches. The context must be current.
    pub fn hides_per_thread_work(&self) -> bool {
        let is_hidden = || Stream::LEGACY.is_idle() == Ok(true) && Stream::PER_THREAD.is_idle() == Ok(false);
        let is_safe_to_ask = || !Stream::LEGACY.is_capturing() && !Stream::PER_THREAD.is_capturing();
        let _inventory = lock(&self.inventory);
        !self.is_capturing() && is_safe_to_ask() && is_hidden()
    }

    fn poll(&self, poll: impl FnOnce(&mut Inventory) -> Activity) -> Activity {
        match self.inventory.try_lock() {
            Ok(_) if self.is_capturing() => Activity::Unknown,
            Ok(mut inventory) => poll(&mut inventory),
            Err(_) => Activity::Busy,
        }
    }
}

impl Inventory {
    fn set_capturing(&mut self, stream: Stream, is_capturing: bool) {
        let thread = thread::number();
        self.captures.retain(|(captured, by)| *captured != stream || (stream == Stream::PER_THREAD && *by != thread));
        if is_capturing {
            self.captures.push((stream, thread));
        }
    }

    /// Destroys the events of the oldest destroyed streams, among those of the contexts that `is_of` picks.
    fn drop_finished_streams(&mut self, is_of: impl Fn(Context) -> bool) {
        while let Some(index) = self.destroyed.iter().position(|(_, context)| is_of(*context))
            && let (event, _) = self.destroyed[index]
            && event.is_done() == Ok(true)
        {
            self.last_busy.take_if(|queue| *queue == Queue::Destroyed(event));
            self.destroyed.remove(index);
            event.destroy();
        }
    }

    fn forget(&mut self, context: Context) {
        self.contexts.remove(&context);
        self.captures.retain(|(stream, _)| self.created.get(stream) != Some(&context));
        self.created.retain(|_, it| *it != context);
        self.non_blocking.retain(|stream| self.created.contains_key(stream));
        self.destroyed.retain(|(_, it)| *it != context);
        self.waiting.retain(|queue| !matches!(queue, Queue::Stream(_, it) if *it == context));
        self.last_busy = None;
    }
}

impl Queue {
    fn poll(self) -> Activity {
        match self {
            Self::Stream(stream, context) => {
                let Ok(_current) = context.enter() else { return Activity::Unknown };
                // A capture may have begun by a way that has no hook.
                if stream.is_capturing() { Activity::Unknown } else { Activity::of(stream.is_idle()) }
            }
            Self::Destroyed(event) => Activity::of(event.is_done()),
        }
    }
}
