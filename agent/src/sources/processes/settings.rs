//! Changes the settings that processes are sent.

use warpmeter_proto::{Settings, Verdicts};

use super::Processes;
use super::entry::{Entry, Live};
use crate::model::control::{Answer, Change, Changed, ChangedProcess};

impl Processes {
    /// Changes settings. `only` is the user whose processes alone the caller may set.
    pub fn change(&mut self, Change { pid, settings }: &Change, only: Option<u32>) -> Answer {
        settings.check_length()?;
        let is_meant = |entry: &&mut Entry| {
            only.is_none_or(|uid| uid == entry.peer.uid) && (pid.is_none() || *pid == entry.peer.pid)
        };
        let mut processes = Vec::new();
        for entry in self.entries.iter_mut().filter(is_meant) {
            entry.settings_by_party.change(settings, only.is_some());
            let joined = entry.settings(&self.base_settings);
            if let Some(stream) = entry.live.as_mut().and_then(|live| live.stream.as_mut()) {
                stream.send_settings(&joined);
                let settings = Settings { verdicts: Verdicts::default(), ..joined }.to_string();
                processes.push(ChangedProcess { pid: entry.peer.pid, name: entry.region.name.to_string(), settings });
            }
        }
        match (pid, only) {
            (None, _) => self.defaults.change(settings, only),
            _ if !processes.is_empty() => {}
            (Some(pid), None) => return Err(format!("no running process with PID {pid} is connected")),
            // The answer must not reveal whether another user has such a process.
            (Some(pid), Some(_)) => {
                return Err(format!("no process of yours with PID {pid} is connected, and you may set only your own"));
            }
        }
        self.needs_saving = true;
        Ok(Changed { all_users: only.is_none(), processes })
    }

    /// Changes what the aggregator itself asks of every process, and of those that come later. Unlike the changes
    /// that users make, this is not handed over to the next agent.
    pub fn change_base_settings(&mut self, change: impl FnOnce(&mut Settings)) {
        let before = self.base_settings.clone();
        change(&mut self.base_settings);
        if self.base_settings == before {
            return;
        }
        for entry in &mut self.entries {
            let settings = entry.settings(&self.base_settings);
            if let Some(Live { stream: Some(stream), .. }) = &mut entry.live {
                stream.send_settings(&settings);
            }
        }
    }
}
