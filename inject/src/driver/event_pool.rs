//! The library's own events in one context. They are reused, since creating one takes microseconds.

use std::sync::Mutex;

use super::{Current, Event, Result, Stream};
use crate::sys::lock;

#[derive(Default)]
pub struct EventPool(Mutex<Vec<Event>>);

impl EventPool {
    pub fn take(&self, current: &Current) -> Result<Event> {
        let spare = lock(&self.0).pop();
        spare.map_or_else(|| current.create_event(), Ok)
    }

    /// Takes an event, and puts it behind the work that a stream has now.
    pub fn record(&self, stream: Stream, current: &Current) -> Result<Event> {
        let event = self.take(current)?;
        if let Err(status) = event.record(stream) {
            self.give_back([event]);
            return Err(status);
        }
        Ok(event)
    }

    pub fn give_back(&self, events: impl IntoIterator<Item = Event>) {
        lock(&self.0).extend(events);
    }

    /// Destroys those that are not in use.
    pub fn destroy_spare(&self) {
        lock(&self.0).drain(..).for_each(Event::destroy);
    }
}
