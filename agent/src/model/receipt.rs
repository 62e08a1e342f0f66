//! What `warpmeter run --otlp` has delivered. The host's agent reads it to take over when that `run` has gone.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::cumulative::ProcessCounters;

pub const MAX_RECEIPT_BYTES: u64 = 16 << 20;

/// Processes are named by their instances.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Receipt {
    /// All the processes that the `run` has heard from.
    pub followed: HashSet<u64>,
    /// Those that have ended, and whose last counts the receiver has accepted.
    pub finished: HashSet<u64>,
    /// What it has accepted of the others.
    pub sent: Vec<ProcessCounters>,
}

impl Receipt {
    /// A receipt is written over the last one, whose end may follow it.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::Deserializer::from_slice(bytes).into_iter().next()?.ok()
    }
}
