//! The waits of `--exact`, which may hold the program up for as long as its kernels run.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Activity, Quiesce, wait};

/// How long to wait without progress for work that is known to end by itself.
const TIMEOUT: Duration = Duration::from_secs(600);
/// The same for work that may be waiting for a launch which is being held back.
const DEADLOCK_TIMEOUT: Duration = Duration::from_millis(500);

impl Quiesce {
    /// Polls until the answer is not `Busy`, and says whether it was `Idle`. It calls `make_progress` meanwhile, and
    /// the timeout starts afresh whenever that says that something has moved.
    pub fn wait_for_exact(&self, make_progress: impl Fn() -> bool, mut poll: impl FnMut() -> Activity) -> bool {
        let (mut last_progress, mut is_stuck) = (Instant::now(), false);
        let has_ended = wait(Duration::MAX, || {
            if make_progress() {
                last_progress = Instant::now();
            }
            let activity = poll();
            is_stuck = activity == Activity::Busy && last_progress.elapsed() >= self.exact_timeout();
            if is_stuck { Activity::Unknown } else { activity }
        });
        if has_ended || is_stuck {
            self.is_stuck.store(is_stuck, Relaxed);
        }
        has_ended
    }

    fn exact_timeout(&self) -> Duration {
        let may_deadlock = self.teardown.hold_off().is_none_or(|_alive| self.streams.is_any_waiting());
        if !may_deadlock {
            TIMEOUT
        } else if self.is_stuck.load(Relaxed) {
            // A kernel that runs for the program's whole life must not cost every later launch a wait.
            Duration::ZERO
        } else {
            DEADLOCK_TIMEOUT
        }
    }
}
