//! The errors that the driver reports as XIDs: a count and a time for each code.

use super::calls::{Code, Events, Handle, Library};
use super::devices::TrackedDevice;
use super::validator::Validator;
use crate::model::snapshot::{Xid, unix_nanos};
use crate::sources::health::SourceHealth;

/// A GPU that fails can report without end.
const MAX_AT_ONCE: usize = 1024;
const MAX_CODES: usize = 64;

#[derive(Debug, Default)]
pub struct Xids {
    events: Option<Events>,
    added: Vec<Handle>,
}

impl Xids {
    pub fn read(&mut self, library: Library, tracked: &mut [TrackedDevice], health: &mut SourceHealth) {
        if self.events.is_none() {
            self.added.clear();
            self.events = Validator::new(health, 0).permitted("events", Events::new(library));
        }
        let Some(events) = &self.events else { return };
        for (gpu, index) in tracked.iter().filter_map(|tracked| Some((tracked.gpu()?, tracked.poll.device.index))) {
            if !self.added.iter().any(|added| added.is(gpu)) {
                let added = events.add(gpu);
                Validator::new(health, index).permitted("events", added);
                if matches!(added, Ok(()) | Err(Code::NOT_SUPPORTED | Code::NO_PERMISSION)) {
                    self.added.push(gpu);
                }
            }
        }
        for _ in 0..MAX_AT_ONCE {
            match events.next() {
                Ok((gpu, code)) => {
                    let tracked =
                        tracked.iter_mut().find(|tracked| tracked.handle.is_some_and(|handle| handle.is(gpu)));
                    if let (Some(tracked), Ok(code)) = (tracked, code.try_into()) {
                        count(tracked, code);
                    }
                }
                Err(Code::TIMEOUT | Code::NOT_SUPPORTED) => return,
                Err(code) => return health.fail(format_args!("events: {code}")),
            }
        }
    }
}

fn count(tracked: &mut TrackedDevice, code: u32) {
    let mut xids = tracked.poll.device.xids.to_vec();
    let count = xids.iter().find(|xid| xid.code == code).map_or(0, |xid| xid.count) + 1;
    xids.retain(|xid| xid.code != code);
    // Times differ, so that the order of two in one round is kept.
    let last_unix_nanos = xids.iter().map(|xid| xid.last_unix_nanos + 1).fold(unix_nanos(), u64::max);
    xids.push(Xid { code, count, last_unix_nanos });
    tracked.poll.device.xids = xids[xids.len().saturating_sub(MAX_CODES)..].into();
}
