//! The traffic of network interfaces.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use super::traffic;
use crate::model::snapshot::{Interface, Machine, Text, Traffic};
use crate::sources::files::{Files, numbers};

/// The most that are listed one by one.
const MAX_INTERFACES: usize = 64;

#[derive(Debug)]
struct Seen {
    name: Text,
    traffic: Option<Traffic>,
    at: Duration,
}

#[derive(Debug, Default)]
pub struct Network {
    /// What is known of those that have hardware.
    pub physical: Vec<Interface>,
    seen: HashMap<Text, Seen>,
    /// It keeps the counts of interfaces that have gone, as a container's do, and so never goes down.
    total: Option<Traffic>,
    at: Duration,
}

impl Network {
    pub fn read(&mut self, proc: &mut Files, at: Duration, machine: &mut Machine) -> io::Result<()> {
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

            let unknown = || Interface { name: seen.name.clone(), ..Interface::default() };
            let facts = self.physical.iter().find(|interface| interface.name == seen.name).cloned();
            if let Some(facts) = facts.or_else(|| self.physical.is_empty().then(unknown))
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
