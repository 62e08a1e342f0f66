//! What names a process's series. It follows from the process alone, so every aggregator gives it the same ones.

use serde::{Deserialize, Serialize};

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
    /// Its start in milliseconds, so that instances sort by age, and then the last bits of its inode. That is under
    /// 2^53, which any reader of JSON keeps whole. It is above any user's id, which is the instance of that user's
    /// [`Overflow`](crate::accounting::overflow::Overflow).
    pub fn instance(self) -> u64 {
        (self.started_unix_nanos / 1_000_000).clamp(1 << 21, (1 << 42) - 2) * 2048 + self.inode % 2048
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
