//! Changes of settings, as `warpmeter set` asks for them, and whose settings hold for a process.
//!
//! Two parties may set a process: its owner, and the operators, who are root, the aggregator's user and its group.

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

/// What each party has asked of one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SettingsByParty {
    #[serde(with = "as_line")]
    operators: Settings,
    #[serde(with = "as_line")]
    owner: Settings,
}

/// Stores settings as the line that a process is sent.
mod as_line {
    use serde::{Deserialize, Deserializer, Serializer};
    use warpmeter_proto::Settings;

    pub fn serialize<S: Serializer>(settings: &Settings, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(settings)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Settings, D::Error> {
        String::deserialize(deserializer).map(|line| Settings::from_line(&line))
    }
}

impl SettingsByParty {
    /// The later change wins, except that an owner cannot turn on what an operator has turned off.
    pub fn change(&mut self, settings: &Settings, by_owner: bool) {
        if by_owner {
            self.owner.update(settings);
        } else {
            self.operators.update(settings);
            self.owner.clear_keys_of(settings);
        }
    }

    pub fn joined(&self) -> Settings {
        self.owner.over(&self.operators)
    }
}

/// What the parties have asked of processes that connect later.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct DefaultSettings {
    /// For users who have set nothing.
    others: SettingsByParty,
    by_user: HashMap<u32, SettingsByParty>,
}

impl DefaultSettings {
    /// `owner` is `None` for an operator.
    pub fn change(&mut self, settings: &Settings, owner: Option<u32>) {
        match owner {
            Some(uid) => self.by_user.entry(uid).or_insert_with(|| self.others.clone()).change(settings, true),
            None => self.by_user.values_mut().chain([&mut self.others]).for_each(|it| it.change(settings, false)),
        }
    }

    pub fn of_user(&self, uid: u32) -> SettingsByParty {
        self.by_user.get(&uid).unwrap_or(&self.others).clone()
    }
}
