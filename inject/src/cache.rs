//! What a thread has looked up, for as long as its handles keep their meaning.

use std::collections::hash_map::{Entry, HashMap};
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::Arc;

use crate::cuda::{Context, Function, Stream};
use crate::registry::{self, Handles, Lane, ShapeKey};

/// They are searched one by one.
const MOST_LANES: usize = 128;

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
        Some(())
    }

    pub fn get(&mut self, key: LaneKey, look_up: impl FnOnce() -> Option<Arc<Lane>>) -> Option<&Arc<Lane>> {
        renew(&mut self.generation, Handles::Streams, || self.entries.clear());
        if self.bring_forward(key).is_none() {
            let lane = look_up()?;
            self.entries.truncate(MOST_LANES - 1);
            self.entries.insert(0, (key, lane.context.handle, lane));
        }
        self.entries.first().map(|entry| &entry.2)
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

    pub fn get(&mut self, key: LaunchKey, look_up: impl FnOnce() -> Option<V>) -> Option<&mut V> {
        renew(&mut self.generation, Handles::Functions, || self.entries.clear());
        Some(match self.entries.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(look_up()?),
        })
    }
}
