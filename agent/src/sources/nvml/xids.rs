//! The errors that the driver reports as XIDs: a count and a time for each code.

use super::calls::{Code, Events, Handle, Library};
use super::checked::Checked;
use super::devices::Known;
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
    pub fn read(&mut self, library: Library, known: &mut [Known], health: &mut SourceHealth) {
        if self.events.is_none() {
            self.added.clear();
            self.events = Checked::new(health, 0).permitted("events", Events::new(library));
        }
        let Some(events) = &self.events else { return };
        for (gpu, index) in known.iter().filter_map(|known| Some((known.gpu()?, known.poll.device.index))) {
            if !self.added.iter().any(|added| added.is(gpu)) {
                let added = events.add(gpu);
                Checked::new(health, index).permitted("events", added);
                if matches!(added, Ok(()) | Err(Code::NOT_SUPPORTED | Code::NO_PERMISSION)) {
                    self.added.push(gpu);
                }
            }
        }
        for _ in 0..MAX_AT_ONCE {
            match events.next() {
                Ok((gpu, code)) => {
                    let known = known.iter_mut().find(|known| known.handle.is_some_and(|handle| handle.is(gpu)));
                    known.into_iter().zip(code.try_into()).for_each(|(known, code)| count(known, code));
                }
                Err(Code::TIMEOUT | Code::NOT_SUPPORTED) => return,
                Err(code) => return health.fail(format_args!("events: {code}")),
            }
        }
    }
}

fn count(known: &mut Known, code: u32) {
    let mut xids = known.poll.device.xids.to_vec();
    let count = xids.iter().find(|xid| xid.code == code).map_or(0, |xid| xid.count) + 1;
    xids.retain(|xid| xid.code != code);
    // Times differ, so that the order of two in one round is kept.
    let last_unix_nanos = xids.iter().map(|xid| xid.last_unix_nanos + 1).fold(unix_nanos(), u64::max);
    xids.push(Xid { code, count, last_unix_nanos });
    known.poll.device.xids = xids[xids.len().saturating_sub(MAX_CODES)..].into();
}
