//! What a thread has looked up, for as long as its handles keep their meaning.

use std::collections::hash_map::{Entry, HashMap};
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cuda::{Context, Function, Stream};
use crate::registry::{self, Handles, Lane, ShapeKey};

/// They are searched one by one.
const MOST_LANES: usize = 128;
const LATELY: Duration = Duration::from_secs(2);

/// Keys are addresses and small numbers that nobody chooses to collide.
#[derive(Default)]
struct WordHasher(u64);

impl Hasher for WordHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64((*byte).into()));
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

/// Empties a cache whose handles may have lost their meaning.
fn renew(generation: &mut u64, handles: Handles, clear: impl FnOnce()) {
    let now = registry::generation(handles);
    (std::mem::replace(generation, now) != now).then(clear);
}

/// A stream, with the current context if it is a default one.
pub type LaneKey = (Stream, Context);

/// The lanes that were used last, each with its context, and the latest first.
#[derive(Default)]
pub struct Lanes {
    entries: Vec<(LaneKey, Context, Arc<Lane>)>,
    generation: u64,
    /// Whether the thread has changed streams since `switched` was last brought up to date.
    has_switched: bool,
    switched: Option<Instant>,
}

impl Lanes {
    #[inline(always)]
    pub fn known(&mut self, key: LaneKey) -> Option<(Context, &Arc<Lane>)> {
        if self.entries.first()?.0 != key {
            self.bring_forward(key)?;
        }
        let (_, context, lane) = self.entries.first()?;
        (self.generation == registry::generation(Handles::Streams)).then_some((*context, lane))
    }

    #[cold]
    fn bring_forward(&mut self, key: LaneKey) -> Option<()> {
        let place = self.entries.iter().position(|entry| entry.0 == key)?;
        self.entries[..=place].rotate_right(1);
        self.has_switched |= place != 0;
        Some(())
    }

    pub fn get(&mut self, key: LaneKey, look_up: impl FnOnce() -> Option<Arc<Lane>>) -> Option<&Arc<Lane>> {
        renew(&mut self.generation, Handles::Streams, || {
            // A thread that makes a stream for each piece of work also uses several.
            self.has_switched |= self.entries.drain(..).any(|entry| entry.0 != key);
        });
        if self.bring_forward(key).is_none() {
            let lane = look_up()?;
            self.has_switched |= !self.entries.is_empty();
            self.entries.truncate(MOST_LANES - 1);
            self.entries.insert(0, (key, lane.context.handle, lane));
        }
        self.entries.first().map(|entry| &entry.2)
    }

    /// The lane of this stream or, without one, that of the latest launch. It may be out of date.
    #[inline]
    pub fn peek(&self, stream: Option<Stream>) -> Option<&Lane> {
        self.entries.iter().find(|entry| stream.is_none_or(|stream| entry.0.0 == stream)).map(|entry| &*entry.2)
    }

    /// Whether the thread has lately launched into no other stream than its latest.
    pub fn has_kept_to_one(&mut self) -> bool {
        if std::mem::take(&mut self.has_switched) {
            self.switched = Some(Instant::now());
        }
        self.switched.is_none_or(|time| time.elapsed() > LATELY)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LaunchKey(pub Function, pub Context, pub ShapeKey);

impl Hash for LaunchKey {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64((self.0.0 ^ self.1.0.rotate_left(16)) as u64 ^ self.2.0.rotate_left(24));
    }
}

pub struct Shapes<V> {
    entries: HashMap<LaunchKey, V, BuildHasherDefault<WordHasher>>,
    generation: u64,
}

impl<V> Shapes<V> {
    pub fn new() -> Self {
        Self { entries: HashMap::default(), generation: 0 }
    }

    #[inline(always)]
    pub fn known(&mut self, key: LaunchKey) -> Option<&mut V> {
        if self.generation == registry::generation(Handles::Functions) { self.entries.get_mut(&key) } else { None }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&mut self, key: LaunchKey, look_up: impl FnOnce() -> Option<V>) -> Option<&mut V> {
        renew(&mut self.generation, Handles::Functions, || self.entries.clear());
        Some(match self.entries.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(look_up()?),
        })
    }
}
