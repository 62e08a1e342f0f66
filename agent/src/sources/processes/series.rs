//! What names a process's series. It follows from the process alone, so every aggregator gives it the same ones.

use serde::{Deserialize, Serialize};
use warpmeter_proto::text::fnv1a;

use crate::accounting::region::Tallies;

/// Identifies a process across aggregators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(u32, u64, u64)", into = "(u32, u64, u64)")]
pub(super) struct Key {
    pub uid: u32,
    /// That of its region.
    pub inode: u64,
    pub started_unix_nanos: u64,
}

impl Key {
    /// A hash of 52 bits, which any reader of JSON keeps whole. Its top bit is set, so that it is never a user's id,
    /// which is the instance of that user's [`Overflow`](crate::accounting::overflow::Overflow).
    pub fn instance(self) -> u64 {
        let words = [self.uid.into(), self.inode, self.started_unix_nanos];
        fnv1a(words.into_iter().flat_map(u64::to_le_bytes)) >> 13 | 1 << 51
    }
}

impl From<(u32, u64, u64)> for Key {
    fn from((uid, inode, started_unix_nanos): (u32, u64, u64)) -> Self {
        Self { uid, inode, started_unix_nanos }
    }
}

impl From<Key> for (u32, u64, u64) {
    fn from(key: Key) -> Self {
        (key.uid, key.inode, key.started_unix_nanos)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Series {
    pub instance: u64,
    /// It came after the limit on series was reached, and is exported only in its user's sum.
    pub overflows: bool,
    /// When its counters were 0. That is its start, unless its past went into other series.
    pub began_unix_nanos: u64,
    /// The process's tallies at that time.
    pub offsets: Tallies,
}

impl Series {
    /// Those that count from the process's start.
    pub fn whole(key: Key) -> Self {
        Self {
            instance: key.instance(),
            overflows: false,
            began_unix_nanos: key.started_unix_nanos,
            offsets: Tallies::default(),
        }
    }
}
