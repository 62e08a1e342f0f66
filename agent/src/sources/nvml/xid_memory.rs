//! The XIDs that one agent hands over to the next. NVML reports each only once, and only to whoever is listening.

use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::model::snapshot::{Text, Xid, unix_nanos};

/// No GPU is reset in a shorter time without an agent, so a plain restart forgets nothing. Nor does a crash: whoever
/// resets a GPU stops the agent, or has it release the driver.
const MIN_RESET_TIME: Duration = Duration::from_secs(3);

/// A GPU that has XIDs which still count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RememberedGpu {
    pub uuid: Text,
    /// Only their codes. The last agent has exported their counts and raised their events.
    pub xids: Arc<[Xid]>,
    /// The processes that were on it. If any is still there, it has not been reset.
    pub pids: Vec<u32>,
    /// Whether nobody has held it open all the time since those were read.
    pub may_be_reset: bool,
}

/// A section of the handover file.
#[derive(Debug, Serialize, Deserialize)]
pub struct XidMemory<Gpus = Vec<RememberedGpu>> {
    pub saved_unix_nanos: u64,
    pub has_stopped_cleanly: bool,
    pub gpus: Gpus,
}

impl XidMemory {
    /// What holds for an agent that starts now.
    pub fn inherit(self) -> Vec<RememberedGpu> {
        let age = Duration::from_nanos(unix_nanos().abs_diff(self.saved_unix_nanos));
        let has_rebooted = Duration::try_from(clock_gettime(ClockId::Boottime)).is_ok_and(|uptime| age > uptime);
        let was_away = self.has_stopped_cleanly && age >= MIN_RESET_TIME;
        let inherit = |gpu: RememberedGpu| RememberedGpu { may_be_reset: gpu.may_be_reset || was_away, ..gpu };
        if has_rebooted { Vec::new() } else { self.gpus.into_iter().map(inherit).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_may_be_reset_after_a_release_or_a_longer_stop_and_a_reboot_forgets_all() {
        let may_be_reset_after = |seconds: u64, has_stopped_cleanly, may_be_reset| {
            let gpus = vec![RememberedGpu { uuid: "A".into(), xids: [].into(), pids: vec![8], may_be_reset }];
            let memory =
                XidMemory { saved_unix_nanos: unix_nanos() - seconds * 1_000_000_000, has_stopped_cleanly, gpus };
            memory.inherit().first().map(|gpu| gpu.may_be_reset)
        };
        assert_eq!([may_be_reset_after(0, true, false), may_be_reset_after(4, false, false)], [Some(false); 2]);
        assert_eq!([may_be_reset_after(4, true, false), may_be_reset_after(0, true, true)], [Some(true); 2]);
        assert_eq!(may_be_reset_after(1_000_000_000, false, false), None);
    }
}
