//! Elects the one writer that sends a host's own series, and its devices', to a receiver. A sum over several writers
//! would count them several times.
//!
//! An agent always sends them. Without one, the `run` that holds a lease does.

use std::io::ErrorKind;

use warpmeter::model::snapshot::{Machine, Snapshot};
use warpmeter::os::lease::Lease;
use warpmeter::sinks::otlp;
use warpmeter_proto::text::fnv1a;

/// One writer's part in the election.
#[derive(Debug)]
pub struct HostSeries {
    /// A hash of its URL. `None` if no metrics are sent.
    receiver: Option<u64>,
    state: State,
}

#[derive(Debug)]
enum State {
    Candidate,
    Elected {
        _lease: Lease,
    },
    /// An agent was seen. This is final: the next agent sends what counters gain during a restart.
    LeftToAgent,
}

impl HostSeries {
    pub fn new(config: Option<&otlp::Config>) -> Self {
        let receiver = config.and_then(otlp::Config::metrics_origin);
        Self { receiver: receiver.map(|origin| fnv1a(origin.bytes())), state: State::Candidate }
    }

    /// Tells each `run` that an agent sends them, for as long as the result is kept.
    pub fn claim_for_agent(&self) -> Option<Lease> {
        Lease::take(&lease_name("agent", self.receiver?)).ok()
    }

    /// What a `run` exports of a snapshot.
    pub fn select(&mut self, snapshot: Snapshot) -> Snapshot {
        if self.stand_for_election() {
            return snapshot;
        }
        Snapshot { devices: Vec::new(), host: Machine::default(), ..snapshot }
    }

    /// Returns whether this `run` sends them now.
    fn stand_for_election(&mut self) -> bool {
        let Some(receiver) = self.receiver else { return true };
        if Lease::is_held(&lease_name("agent", receiver)) {
            self.state = State::LeftToAgent;
        }
        if let State::Candidate = self.state {
            match Lease::take(&lease_name("run", receiver)) {
                Ok(lease) => self.state = State::Elected { _lease: lease },
                // Where sockets are forbidden, nobody can be elected, and each sends them.
                Err(error) => return error.kind() != ErrorKind::AddrInUse,
            }
        }
        matches!(self.state, State::Elected { .. })
    }
}

fn lease_name(kind: &str, receiver: u64) -> String {
    format!("warpmeter/otlp/{kind}/{receiver:016x}")
}
