//! The XIDs that one agent hands over to the next. NVML reports each only once, and only to whoever is listening.

use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::model::snapshot::{Text, Xid, unix_nanos};

/// No GPU is reset in a shorter time without an agent, so a plain restart forgets nothing.
const MIN_RESET_TIME: Duration = Duration::from_secs(3);

/// A GPU that has XIDs which still count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RememberedGpu {
    pub uuid: Text,
    /// Only their codes. The last agent has exported their counts and raised their events.
    pub xids: Arc<[Xid]>,
    /// The processes that were on it. If any is still there, it has not been reset. `None` if it cannot have been.
    pub pids: Option<Vec<u32>>,
}

/// A section of the handover file.
#[derive(Debug, Serialize, Deserialize)]
pub struct XidMemory<Gpus = Vec<RememberedGpu>> {
    pub saved_unix_nanos: u64,
    pub gpus: Gpus,
}

impl XidMemory {
    /// What holds for an agent that starts now.
    pub fn inherit(self) -> Vec<RememberedGpu> {
        let age = Duration::from_nanos(unix_nanos().abs_diff(self.saved_unix_nanos));
        let has_rebooted = Duration::try_from(clock_gettime(ClockId::Boottime)).is_ok_and(|uptime| age > uptime);
        let inherit = |gpu: RememberedGpu| RememberedGpu {
            pids: if age < MIN_RESET_TIME { None } else { Some(gpu.pids.unwrap_or_default()) },
            ..gpu
        };
        if has_rebooted { Vec::new() } else { self.gpus.into_iter().map(inherit).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_absence_asks_for_an_old_process_and_a_reboot_forgets_all() {
        let xids: Arc<[Xid]> = [Xid { code: 74, ..Xid::default() }].into();
        let after = |seconds: u64| {
            let gpus = vec![RememberedGpu { uuid: "A".into(), xids: xids.clone(), pids: Some(vec![8]) }];
            let memory = XidMemory { saved_unix_nanos: unix_nanos() - seconds * 1_000_000_000, gpus };
            Vec::from_iter(memory.inherit().into_iter().map(|gpu| (gpu.xids[0].code, gpu.pids)))
        };
        assert_eq!([0, 4, 1_000_000_000].map(after), [vec![(74, None)], vec![(74, Some(vec![8]))], vec![]]);
    }
}
