//! A thread's cache of the shapes that it has launched. It is emptied when handles of functions may have lost their
//! meaning.
//!
//! A real program's shapes are seldom still in the processor's caches when they are launched again. So this is a hash
//! table with linear probing, in which a slot is one cache line and holds both its key and its shape. Programs also
//! repeat their launches in the same order. So a slot names the one that was used after it, which is prefetched.

use super::thread_state::CachedShape;
use crate::driver::{Context, Function};
use crate::measure::ShapeKey;
use crate::registry::{self, Handles};
use crate::sys::hash::{WordMap, mix};
use crate::sys::hint::{prefetch, unlikely};

const MIN_SLOTS: usize = 16;
/// The most shapes without a record in the region that a thread remembers.
const MAX_UNLISTED: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LaunchKey {
    pub function: Function,
    pub context: Context,
    pub shape: ShapeKey,
}

impl LaunchKey {
    #[inline(always)]
    fn hash(self) -> usize {
        // After only one round, handles of some spacings would form long runs of slots.
        mix(mix((self.function.0 ^ self.context.0.rotate_left(16)) as u64) ^ self.shape.0) as usize
    }
}

#[repr(align(64))]
struct Slot<V>(Option<Entry<V>>);

struct Entry<V> {
    key: LaunchKey,
    shape: V,
    /// The index of the slot that was used next. It is only a guess, and may be from before the table grew.
    successor: usize,
}

const _: () = assert!(size_of::<Slot<CachedShape>>() == 64);

pub struct ShapeCache<V = CachedShape> {
    /// Their number is a power of two, and at most half are used, so every search ends.
    slots: Box<[Slot<V>]>,
    generation: u64,
    /// The index of the slot that was used last.
    latest: usize,
    used: usize,
    /// The shapes for which the region had no room, so that they are not looked up again.
    unlisted: WordMap<LaunchKey, ()>,
}

impl<V> ShapeCache<V> {
    pub fn new() -> Self {
        let generation = registry::generation(Handles::Functions);
        Self { slots: empty_slots(MIN_SLOTS), generation, latest: 0, used: 0, unlisted: WordMap::default() }
    }

    /// The index of the slot that has this key, or else of the free one where it belongs.
    #[inline(always)]
    fn index_of(&self, key: LaunchKey) -> Option<usize> {
        let mask = self.slots.len().wrapping_sub(1);
        let mut index = key.hash() & mask;
        while unlikely(self.slots.get(index)?.0.as_ref().is_some_and(|other| other.key != key)) {
            index = (index + 1) & mask;
        }
        Some(index)
    }

    fn slot(&mut self, key: LaunchKey) -> Option<&mut Option<Entry<V>>> {
        let index = self.index_of(key)?;
        Some(&mut self.slots[index].0)
    }

    #[inline(always)]
    fn is_current(&self) -> bool {
        self.generation == registry::generation(Handles::Functions)
    }

    /// Call it once for each launch.
    #[inline(always)]
    pub fn cached(&mut self, key: LaunchKey) -> Option<&mut V> {
        if !self.is_current() {
            return None;
        }
        let index = self.index_of(key)?;
        if let Some(Slot(Some(previous))) = self.slots.get_mut(std::mem::replace(&mut self.latest, index)) {
            previous.successor = index;
        }
        prefetch(self.slots.get(self.slots.get(index)?.0.as_ref()?.successor)?);
        Some(&mut self.slots.get_mut(index)?.0.as_mut()?.shape)
    }

    /// Whether the thread has yet to look this one up.
    pub fn is_new(&mut self, key: LaunchKey) -> bool {
        !self.is_current() || matches!(self.slot(key), Some(None)) && !self.unlisted.contains_key(&key)
    }

    pub fn get_or_look_up(&mut self, key: LaunchKey, look_up: impl FnOnce() -> Option<V>) -> Option<&mut V> {
        if !self.is_current() {
            self.clear();
        }
        if self.slot(key)?.is_none() && !self.unlisted.contains_key(&key) {
            let shape = look_up()?;
            self.used += 1;
            if 2 * self.used > self.slots.len() {
                self.grow();
            }
            *self.slot(key)? = Some(Entry { key, shape, successor: 0 });
        }
        Some(&mut self.slot(key)?.as_mut()?.shape)
    }

    /// It keeps a table that was well used. glibc seldom reuses a freed block for another one of this alignment, so a
    /// new table at each unloading of a module would fragment the heap.
    fn clear(&mut self) {
        self.generation = registry::generation(Handles::Functions);
        if self.slots.len() <= MIN_SLOTS.max(8 * self.used) {
            self.slots.fill_with(|| Slot(None));
        } else {
            self.slots = empty_slots(MIN_SLOTS);
        }
        (self.latest, self.used, self.unlisted) = (0, 0, WordMap::default());
    }

    pub fn note_unlisted(&mut self, key: LaunchKey) {
        if self.unlisted.len() < MAX_UNLISTED {
            self.unlisted.insert(key, ());
        }
    }

    fn grow(&mut self) {
        let larger = empty_slots(2 * self.slots.len());
        for entry in std::mem::replace(&mut self.slots, larger).into_iter().filter_map(|slot| slot.0) {
            if let Some(slot) = self.slot(entry.key) {
                *slot = Some(entry);
            }
        }
    }
}

fn empty_slots<V>(count: usize) -> Box<[Slot<V>]> {
    (0..count).map(|_| Slot(None)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::CounterRng;

    #[test]
    fn each_key_is_looked_up_once_and_keeps_its_own_value() {
        for seed in 0..8_u64 {
            let (rng, mut cache, mut seen) = (CounterRng::keyed(seed), ShapeCache::new(), WordMap::default());
            for index in 0..20_000 {
                let number = (rng.draw(index).fraction() * 3000.0) as usize;
                let (function, context) = (Function(0x5500_0000 + number % 50 * 0x200), Context(number % 3 * 0x1000));
                let key = LaunchKey { function, context, shape: ShapeKey((number as u64 / 50) << 16) };
                assert_eq!(cache.cached(key), seen.get_mut(&key));
                assert_eq!(cache.is_new(key), !seen.contains_key(&key));
                assert_eq!(cache.get_or_look_up(key, || Some(index)), Some(seen.entry(key).or_insert(index)));
            }
        }
    }
}
