//! The traffic of network interfaces.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use crate::config::Scope;
use crate::model::ratios::ratio;
use crate::model::snapshot::{Interface, Machine, Snapshot, Text, Traffic};
use crate::sources::files::{Files, numbers};
use crate::sources::health::SourceHealth;
use crate::sources::{Setup, Source, Started, Tick};

/// The most that are listed one by one.
const MAX_INTERFACES: usize = 64;

pub(in crate::sources) fn start(setup: &mut Setup<'_>) -> Started {
    if setup.config.scope == Scope::Job {
        return Ok(None);
    }
    setup.proc.hold(&["net/dev"]);
    Ok(Some(Box::new(NetworkSource { health: SourceHealth::new("network"), network: Network::default() })))
}

#[derive(Debug)]
struct NetworkSource {
    health: SourceHealth,
    network: Network,
}

impl Source for NetworkSource {
    fn sample(&mut self, tick: &mut Tick<'_>, snapshot: &mut Snapshot) {
        self.health
            .measure(|health| health.needed("net/dev", self.network.read(tick.proc, tick.at, &mut snapshot.host)));
    }

    fn report(&self, snapshot: &mut Snapshot) {
        snapshot.sources.push(self.health.status_with_age());
    }
}

/// An interface as it was last read.
#[derive(Debug)]
struct Seen {
    name: Text,
    traffic: Option<Traffic>,
    at: Duration,
}

#[derive(Debug, Default)]
struct Network {
    seen: HashMap<Text, Seen>,
    /// It keeps the counts of interfaces that have gone, as a container's do, and so never goes down.
    total: Option<Traffic>,
    at: Duration,
}

impl Network {
    fn read(&mut self, proc: &mut Files, at: Duration, machine: &mut Machine) -> io::Result<()> {
        machine.network = None;
        machine.interfaces.clear();
        let text = proc.text("net/dev")?;
        let elapsed = at - std::mem::replace(&mut self.at, at);
        let mut sums = self.total.map_or([0; 2], |total| [total.receive_bytes, total.transmit_bytes]);
        for (name, counts) in text.lines().filter_map(|line| line.rsplit_once(':')) {
            let (name, Some(counts)) = (name.trim(), numbers(counts)) else { continue };
            let [received, _, receive_errors, receive_drops, _, _, _, _, sent, _, transmit_errors] = counts;
            if name == "lo" {
                continue;
            }
            let name = self.seen.get(name).map_or_else(|| name.into(), |seen| seen.name.clone());
            let seen = self.seen.entry(name.clone()).or_insert(Seen { name, traffic: None, at });
            let (before, traffic) =
                (seen.traffic.unwrap_or_default(), traffic([received, sent], seen.traffic, elapsed));
            (seen.traffic, seen.at) = (Some(traffic), at);
            for (sum, (now, then)) in
                sums.iter_mut().zip([(received, before.receive_bytes), (sent, before.transmit_bytes)])
            {
                *sum = sum.saturating_add(now.checked_sub(then).unwrap_or(now));
            }

            let facts = if machine.physical_interfaces.is_empty() {
                Some(Interface { name: seen.name.clone(), ..Interface::default() })
            } else {
                machine.physical_interfaces.iter().find(|interface| interface.name == seen.name).cloned()
            };
            if let Some(facts) = facts
                && machine.interfaces.len() < MAX_INTERFACES
            {
                machine.interfaces.push(Interface { traffic, receive_errors, transmit_errors, receive_drops, ..facts });
            }
        }
        self.seen.retain(|_, seen| seen.at == at);
        self.total = Some(traffic(sums, self.total, elapsed));
        machine.network = self.total;
        Ok(())
    }
}

/// Counts, with their rates since `before`. A count that has gone down was reset, and has no rate.
pub(super) fn traffic(
    [receive_bytes, transmit_bytes]: [u64; 2],
    before: Option<Traffic>,
    elapsed: Duration,
) -> Traffic {
    let rate = |now: u64, then: Option<u64>| ratio(now.checked_sub(then?)? as f64, elapsed.as_secs_f64());
    Traffic {
        receive_bytes,
        transmit_bytes,
        receive_bytes_per_second: rate(receive_bytes, before.map(|before| before.receive_bytes)),
        transmit_bytes_per_second: rate(transmit_bytes, before.map(|before| before.transmit_bytes)),
    }
}
