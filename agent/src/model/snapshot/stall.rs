//! Processes that have stopped giving their GPUs work. `accounting::stalls` says when that is a hang.

use serde::{Deserialize, Serialize};

use super::{StackId, Text};

/// A process that has launched nothing for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quiet {
    pub seconds: f64,
    pub waiting_for: Awaited,
    /// `None` unless it is part of a hang.
    pub stall: Option<StallRole>,
    /// The readable name of the kernel that it launched last.
    pub last_kernel: Option<Text>,
    /// Its present Python stack, in its `call_tree`.
    pub stack: Option<StackId>,
    /// The stack of its last launch, if all sampled launches of that shape had the same one.
    #[serde(default)]
    pub last_launch_stack: Option<StackId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    Gpu,
    Peers,
    Requests,
    Host,
    /// The process does not run at all, as after SIGSTOP or in a debugger.
    Resumption,
    #[serde(other)]
    Unknown,
}

impl Awaited {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Peers => "peers",
            Self::Requests => "requests",
            Self::Host => "host",
            Self::Resumption => "resumption",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StallRole {
    /// The other ranks wait for it.
    HoldsUp,
    #[serde(other)]
    Waits,
}

impl StallRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::HoldsUp => "holds_up",
            Self::Waits => "waits",
        }
    }
}
