//! Where a process's wall time goes. [`crate::model::time_split`] works it out.

use serde::{Deserialize, Serialize};
use warpmeter_proto::{CopyKind, GpuState};

use super::Weighted;

/// Seconds that add up to the wall time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimeSplit {
    pub compute: f64,
    pub communication: f64,
    pub copies: f64,
    pub idle: f64,
}

impl TimeSplit {
    pub fn parts(&self) -> [(&'static str, f64); 4] {
        let Self { compute, communication, copies, idle } = *self;
        [("compute", compute), ("communication", communication), ("copies", copies), ("idle", idle)]
    }

    pub fn total(&self) -> f64 {
        self.compute + self.communication + self.copies + self.idle
    }
}

/// Seconds that add up to the idle time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IdleCauses {
    pub host: f64,
    pub synchronization: f64,
    pub launches: f64,
    pub allocation: f64,
    pub waiting_for_peers: f64,
}

impl IdleCauses {
    pub fn parts(&self) -> [(&'static str, f64); 5] {
        [
            ("host", self.host),
            ("synchronization", self.synchronization),
            ("launches", self.launches),
            ("allocation", self.allocation),
            ("waiting_for_peers", self.waiting_for_peers),
        ]
    }

    pub fn total(&self) -> f64 {
        self.parts().iter().map(|(_, seconds)| seconds).sum()
    }
}

/// The calls that copied memory in one way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyTotals {
    pub count: u64,
    pub bytes: u64,
}

/// Defines a struct with a field for each variant of one of proto's enums, which indexes it.
macro_rules! indexed_by {
    ($(#[$doc:meta])* $name:ident: $index:ident -> $value:ty { $($field:ident = $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name { $(pub $field: $value,)* }

        impl $name {
            pub fn from_fn(mut value: impl FnMut($index) -> $value) -> Self {
                Self { $($field: value($index::$variant),)* }
            }
        }

        impl std::ops::Index<$index> for $name {
            type Output = $value;

            fn index(&self, index: $index) -> &$value {
                match index { $($index::$variant => &self.$field,)* }
            }
        }
    };
}

indexed_by! {
    /// What the program has copied by its own calls. Copies inside graphs are not seen.
    Copies: CopyKind -> CopyTotals {
        pageable_to_device = PageableToDevice,
        pinned_to_device = PinnedToDevice,
        pageable_from_device = PageableFromDevice,
        pinned_from_device = PinnedFromDevice,
        on_device = OnDevice,
    }
}

indexed_by! {
    /// The seconds in each [`GpuState`].
    StateSeconds: GpuState -> f64 {
        busy = Busy,
        copying = Copying,
        host_work = HostWork,
        host_wait = HostWait,
        pause = Pause,
        no_work = NoWork,
        synchronization = Synchronization,
        launches = Launches,
        allocation = Allocation,
        peers = Peers,
    }
}

impl StateSeconds {
    pub fn total(&self) -> f64 {
        GpuState::ALL.into_iter().map(|state| self[state]).sum()
    }

    /// The time outside start-up, other pauses and waits for requests.
    pub fn active(&self) -> f64 {
        self.total() - self.pause - self.no_work
    }

    /// As for a server that mostly has nothing to do. Its gaps hold nobody up.
    pub fn mostly_waits_for_requests(&self) -> bool {
        self.no_work > self.active()
    }

    /// Whether the GPU runs out of work between launches so often that faster kernels would only lengthen the gaps.
    pub fn is_launch_bound(&self) -> bool {
        self.launches >= 0.3 * self.active()
    }

    /// The long gaps in which a loop keeps the GPU waiting for the host.
    pub fn starved(&self) -> f64 {
        self.host_work + self.host_wait
    }
}

/// What the library has sampled and counted of a process on one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// The moments that were sampled, and the time that they stand for.
    pub samples: u64,
    pub seconds: StateSeconds,
    /// The part of all those in which a thread was in a large copy of pageable memory.
    pub pageable_seconds: f64,
    pub copies: Copies,
    /// For each [`GpuState`] in its order, the host's stacks in that state. Only a snapshot with kernels has stacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<Vec<Weighted>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pageable_stacks: Vec<Weighted>,
}

impl Observed {
    pub fn stacks_in(&self, state: GpuState) -> &[Weighted] {
        self.stacks.get(state as usize).map_or(&[], Vec::as_slice)
    }
}

/// What bounds a process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessVerdict {
    /// `None` if too little is known.
    pub bound_by: Option<Bound>,
    pub sentence: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Compute,
    Memory,
    Host,
    Launches,
    Copies,
    Communication,
    Idle,
    /// A later version's.
    #[serde(untagged)]
    Other(String),
}
