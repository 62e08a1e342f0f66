//! What `warpmeter set` and an aggregator say to each other, and whose wishes hold for a process.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use warpmeter_proto::Settings;

/// A request to change settings.
#[derive(Clone, Debug)]
pub struct Change {
    /// `None` for every process that the caller may set, later ones too.
    pub pid: Option<u32>,
    pub settings: Settings,
}

/// What a change did, or why it was refused.
pub type Answer = Result<Changed, String>;

#[derive(Debug, Deserialize, Serialize)]
pub struct Changed {
    /// Whether the caller may set other users' processes.
    pub all_users: bool,
    pub processes: Vec<ChangedProcess>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct ChangedProcess {
    pub pid: Option<u32>,
    pub name: String,
    /// All that this aggregator now asks of it, as a line of [`Settings`].
    pub settings: String,
}

/// The wishes of the two parties that may set a process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wishes {
    /// Root, the aggregator's user and its group.
    operators: Settings,
    owner: Settings,
}

impl Wishes {
    /// The later wish wins, except that an owner cannot turn on what an operator has turned off.
    pub fn change(&mut self, settings: &Settings, by_owner: bool) {
        if by_owner {
            self.owner.update(settings);
        } else {
            self.operators.update(settings);
            self.owner.give_way_to(settings);
        }
    }

    pub fn joined(&self) -> Settings {
        self.owner.over(&self.operators)
    }
}

/// The wishes for processes that have yet to come.
#[derive(Debug, Default)]
pub(crate) struct Standing {
    operators: Settings,
    owners: HashMap<u32, Settings>,
}

impl Standing {
    /// `owner` is `None` for an operator.
    pub fn change(&mut self, settings: &Settings, owner: Option<u32>) {
        match owner {
            Some(uid) => self.owners.entry(uid).or_default().update(settings),
            None => {
                self.operators.update(settings);
                self.owners.values_mut().for_each(|owner| owner.give_way_to(settings));
            }
        }
    }

    pub fn of_user(&self, uid: u32) -> Wishes {
        Wishes { operators: self.operators.clone(), owner: self.owners.get(&uid).cloned().unwrap_or_default() }
    }
}
