//! A thread's caches of streams and shapes. Each is emptied when its handles may have lost their meaning.

use std::collections::hash_map::{Entry, HashMap};
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::driver::{Context, Function, Stream};
use crate::measure::{ShapeKey, StreamState};
use crate::registry::{self, Handles};

/// They are searched one by one.
const MAX_STREAMS: usize = 128;
/// A thread that has not changed streams for this long is taken to use only one.
const SINGLE_STREAM_AFTER: Duration = Duration::from_secs(2);

/// A multiplicative hash. Keys are addresses and small numbers that nobody chooses to collide.
#[derive(Default)]
struct WordHasher(u64);

impl Hasher for WordHasher {
    fn write(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.write_u64((*byte).into());
        }
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9E37_79B9_7F4A_7C15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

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
    entries: Vec<CachedStream>,
    generation: u64,
    /// Whether the thread has changed streams since `last_switch` was set. The fast path reads no clock.
    has_switched: bool,
    last_switch: Option<Instant>,
}

impl StreamCache {
    /// The stream, with its context.
    #[inline(always)]
    pub fn cached(&mut self, key: StreamKey) -> Option<(Context, &StreamState)> {
        if self.entries.first()?.key != key {
            self.move_to_front(key)?;
        }
        let entry = self.entries.first()?;
        if self.generation == registry::generation(Handles::Streams) {
            Some((entry.context, &entry.state))
        } else {
            None
        }
    }

    #[cold]
    fn move_to_front(&mut self, key: StreamKey) -> Option<()> {
        let place = self.entries.iter().position(|entry| entry.key == key)?;
        self.entries[..=place].rotate_right(1);
        self.has_switched |= place != 0;
        Some(())
    }

    pub fn get_or_look_up(
        &mut self,
        key: StreamKey,
        look_up: impl FnOnce() -> Option<Arc<StreamState>>,
    ) -> Option<&Arc<StreamState>> {
        let generation = registry::generation(Handles::Streams);
        if self.generation != generation {
            self.generation = generation;
            // A thread that makes a stream for each piece of work also uses several.
            self.has_switched |= self.entries.iter().any(|entry| entry.key != key);
            self.entries.clear();
        }
        let is_cached = self.move_to_front(key).is_some();
        if !is_cached {
            let state = look_up()?;
            self.has_switched |= !self.entries.is_empty();
            self.entries.truncate(MAX_STREAMS - 1);
            self.entries.insert(0, CachedStream { key, context: state.context.context.handle, state });
        }
        self.entries.first().map(|entry| &entry.state)
    }

    /// The state of this stream or, without one, that of the latest launch. It may be out of date.
    #[inline]
    pub fn peek(&self, stream: Option<Stream>) -> Option<&StreamState> {
        let is_it = |entry: &&CachedStream| stream.is_none_or(|stream| entry.key.stream == stream);
        self.entries.iter().find(is_it).map(|entry| &*entry.state)
    }

    /// Whether the thread has lately launched into no other stream than its latest.
    pub fn has_kept_to_one(&mut self) -> bool {
        if self.has_switched {
            (self.has_switched, self.last_switch) = (false, Some(Instant::now()));
        }
        self.last_switch.is_none_or(|time| time.elapsed() > SINGLE_STREAM_AFTER)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LaunchKey {
    pub function: Function,
    pub context: Context,
    pub shape: ShapeKey,
}

impl Hash for LaunchKey {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64((self.function.0 ^ self.context.0.rotate_left(16)) as u64 ^ self.shape.0.rotate_left(24));
    }
}

pub struct ShapeCache<V> {
    entries: HashMap<LaunchKey, V, BuildHasherDefault<WordHasher>>,
    generation: u64,
}

impl<V> ShapeCache<V> {
    pub fn new() -> Self {
        Self { entries: HashMap::default(), generation: 0 }
    }

    #[inline(always)]
    pub fn cached(&mut self, key: LaunchKey) -> Option<&mut V> {
        if self.generation == registry::generation(Handles::Functions) { self.entries.get_mut(&key) } else { None }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get_or_look_up(&mut self, key: LaunchKey, look_up: impl FnOnce() -> Option<V>) -> Option<&mut V> {
        let generation = registry::generation(Handles::Functions);
        if self.generation != generation {
            self.generation = generation;
            self.entries.clear();
        }
        Some(match self.entries.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(look_up()?),
        })
    }
}
