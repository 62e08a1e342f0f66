//! What `warpmeter run --otlp` has delivered. The host's agent reads it to take over when that `run` has gone.

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::cumulative::ProcessCounters;

pub const MAX_RECEIPT_BYTES: u64 = 16 << 20;
/// The most that the requests of an [`InDoubt`] take together, before base64.
pub const MAX_IN_DOUBT_BYTES: usize = 4 << 20;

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
    pub in_doubt: Option<InDoubt>,
    /// For [`Destination::lease_name`].
    pub nonce: String,
}

impl Receipt {
    /// A receipt is written over the last one, whose end may follow it.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::Deserializer::from_slice(bytes).into_iter().next()?.ok()
    }
}

/// Later exports, of which the receiver may have stored a part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InDoubt {
    /// Those that it has not accepted, in order.
    pub requests: Vec<EncodedRequest>,
    /// What the receipt's fields would be, once it had.
    pub finished: HashSet<u64>,
    pub sent: Vec<ProcessCounters>,
}

/// What has become of the exports since the receiver last had them all.
#[derive(Debug)]
pub enum Delivery {
    Complete,
    /// With the requests that would complete them.
    InDoubt(Vec<EncodedRequest>),
    /// None has arrived, or they are too large to pass on.
    Failed,
}

/// The message of an OTLP request, in base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EncodedRequest(Arc<str>);

impl EncodedRequest {
    pub fn new(message: &[u8]) -> Self {
        Self(BASE64.encode(message).into())
    }

    /// Empty if it is damaged.
    pub fn message(&self) -> Vec<u8> {
        BASE64.decode(&*self.0).unwrap_or_default()
    }

    pub fn stored_bytes(&self) -> usize {
        self.0.len()
    }
}

/// A hash of a receiver's URL, and of the credentials and the proxy with which it is reached.
#[derive(Clone, Copy, Debug)]
pub struct Destination(Uuid);

impl Destination {
    pub fn new(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Uuid::nil(), |hash, part| Uuid::new_v5(&hash, part)))
    }

    /// By holding the lease of this name, a `run` proves that it knows the same credentials as the agent and shares
    /// its network namespace. So it could itself send whatever it has the agent send.
    pub fn lease_name(self, nonce: &str) -> String {
        format!("warpmeter/otlp/destination/{}", Uuid::new_v5(&self.0, nonce.as_bytes()).simple())
    }
}
