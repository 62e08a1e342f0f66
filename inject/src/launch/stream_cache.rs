//! A thread's cache of the streams that it has launched into. It is emptied when their handles may have lost their
//! meaning.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::driver::{Context, Stream};
use crate::measure::StreamState;
use crate::registry::{self, Handles};

/// They are searched one by one.
const MAX_STREAMS: usize = 128;
/// A thread that has not changed streams for this long is taken to use only one.
const SINGLE_STREAM_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StreamKey {
    stream: Stream,
    /// The current context for a default stream, and null for any other.
    context: Context,
}

impl StreamKey {
    #[inline]
    pub fn new(stream: Stream, current: fn() -> Option<Context>) -> Option<Self> {
        Some(Self { stream, context: if stream.is_default() { current()? } else { Context(0) } })
    }
}

struct CachedStream {
    key: StreamKey,
    /// A copy of the handle in `state`, which saves the fast path two loads.
    context: Context,
    state: Arc<StreamState>,
}

/// A move-to-front list, so that the stream of the latest launch is found at once.
#[derive(Default)]
pub struct StreamCache {
    /// That stream is kept inline, which saves the fast path a load.
    latest: Option<CachedStream>,
    generation: u64,
    earlier: Vec<CachedStream>,
    /// Whether the thread has changed streams since `last_switch` was set. The fast path reads no clock.
    has_switched: bool,
    last_switch: Option<Instant>,
}

impl StreamCache {
    #[inline(always)]
    fn entries(&self) -> impl Iterator<Item = &CachedStream> {
        self.latest.iter().chain(&self.earlier)
    }

    #[inline(always)]
    fn is_current(&self) -> bool {
        self.generation == registry::generation(Handles::Streams)
    }

    /// The stream of a launch, with its context.
    #[inline(always)]
    pub fn cached(&mut self, key: StreamKey) -> Option<(Context, &StreamState)> {
        if self.latest.as_ref()?.key != key {
            self.move_to_front(key)?;
        }
        let entry = self.latest.as_ref()?;
        if self.is_current() { Some((entry.context, &entry.state)) } else { None }
    }

    /// It must not be the latest already.
    #[cold]
    fn move_to_front(&mut self, key: StreamKey) -> Option<()> {
        let place = self.earlier.iter().position(|entry| entry.key == key)?;
        std::mem::swap(self.latest.as_mut()?, &mut self.earlier[place]);
        self.earlier[..=place].rotate_right(1);
        self.has_switched = true;
        Some(())
    }

    pub fn get_or_look_up(
        &mut self,
        key: StreamKey,
        look_up: impl FnOnce() -> Option<Arc<StreamState>>,
    ) -> Option<&Arc<StreamState>> {
        let generation = registry::generation(Handles::Streams);
        if self.generation != generation {
            // A thread that makes a stream for each piece of work also uses several.
            let has_switched = self.has_switched || self.entries().any(|entry| entry.key != key);
            *self = Self { generation, has_switched, last_switch: self.last_switch, ..Self::default() };
        }
        let is_cached = self.latest.as_ref().is_some_and(|it| it.key == key) || self.move_to_front(key).is_some();
        if !is_cached {
            let state = look_up()?;
            let new = CachedStream { key, context: state.context.context.handle, state };
            if let Some(previous) = self.latest.replace(new) {
                self.has_switched = true;
                self.earlier.truncate(MAX_STREAMS - 2);
                self.earlier.insert(0, previous);
            }
        }
        self.latest.as_ref().map(|entry| &entry.state)
    }

    /// For other work than a launch, which does not count as a change of streams.
    #[inline(always)]
    pub fn find(&self, key: StreamKey) -> Option<&StreamState> {
        let entry = match &self.latest {
            Some(latest) if latest.key == key => latest,
            _ => self.find_earlier(key)?,
        };
        if self.is_current() { Some(&entry.state) } else { None }
    }

    #[cold]
    fn find_earlier(&self, key: StreamKey) -> Option<&CachedStream> {
        self.earlier.iter().find(|entry| entry.key == key)
    }

    /// The state of this stream or, without one, that of the latest launch. It may be out of date.
    #[inline]
    pub fn peek(&self, stream: Option<Stream>) -> Option<&StreamState> {
        self.entries().find(|entry| stream.is_none_or(|stream| entry.key.stream == stream)).map(|entry| &*entry.state)
    }

    /// Whether the thread has lately launched into no other stream than its latest.
    pub fn has_kept_to_one(&mut self) -> bool {
        if self.has_switched {
            (self.has_switched, self.last_switch) = (false, Some(Instant::now()));
        }
        self.last_switch.is_none_or(|time| time.elapsed() > SINGLE_STREAM_AFTER)
    }
}
