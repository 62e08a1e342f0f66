//! The library's own events in one context.
//!
//! Creating an event needs the context's lock, and so cannot be done at any time. They are made in batches, and reused.

use std::sync::Mutex;

use super::{Current, Event, Stream};
use crate::sys::lock;

#[derive(Default)]
pub struct EventPool(Mutex<Vec<Event>>);

impl EventPool {
    pub fn take(&self) -> Option<Event> {
        lock(&self.0).pop()
    }

    /// Both or neither.
    pub fn take_pair(&self) -> Option<[Event; 2]> {
        let mut spare = lock(&self.0);
        if spare.len() < 2 { None } else { Some([spare.pop()?, spare.pop()?]) }
    }

    /// Takes an event, and puts it behind the work that a stream has now.
    pub fn record(&self, stream: Stream, _: &Current) -> Option<Event> {
        let event = self.take()?;
        if event.record(stream).is_err() {
            self.give_back([event]);
            return None;
        }
        Some(event)
    }

    pub fn give_back(&self, events: impl IntoIterator<Item = Event>) {
        lock(&self.0).extend(events);
    }

    pub fn spare(&self) -> usize {
        lock(&self.0).len()
    }

    /// Creates so many more, or as many as the driver gives.
    pub fn create(&self, count: usize, current: &Current) {
        self.give_back(Vec::from_iter((0..count).map_while(|_| current.create_event().ok())));
    }

    /// Destroys those that are not in use.
    pub fn destroy_spare(&self) {
        lock(&self.0).drain(..).for_each(Event::destroy);
    }
}
