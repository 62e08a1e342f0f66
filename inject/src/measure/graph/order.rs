//! The driver runs an executable's launches one after another, even in different streams. This does the same for an
//! executable and its shadow together, with an event that a launch in another stream waits for.

use std::sync::Arc;

use crate::driver::Event;
use crate::measure::{ContextState, StreamState};
use crate::quiesce::Gate;

#[derive(Default)]
pub struct LaunchOrder {
    /// That of the latest launch.
    stream: Option<Arc<StreamState>>,
    /// Whether the graph has ever been launched into another stream than the time before.
    has_changed_streams: bool,
    event: Option<(Event, Arc<ContextState>)>,
    /// Whether the event follows the latest launch.
    is_recorded: bool,
}

impl LaunchOrder {
    /// Comes before each launch. Says whether the stream now waits for all earlier ones.
    pub fn before_launch(&mut self, gate: &Gate, stream: &Arc<StreamState>) -> bool {
        if self.stream.as_ref().is_none_or(|last| Arc::ptr_eq(last, stream)) {
            return true;
        }
        self.has_changed_streams = true;
        match &self.event {
            Some((event, owner)) if self.is_recorded && owner.context.is_alive() => {
                let _inside = gate.enter();
                stream.handle.wait_for(*event).is_ok()
            }
            _ => false,
        }
    }

    /// The event to put behind a launch in this stream. `None` if none can be had, or it is another context's.
    pub fn event_for(&mut self, stream: &StreamState) -> Option<Event> {
        if self.event.is_none() {
            self.event = Some((stream.context.events.take()?, Arc::clone(&stream.context)));
        }
        let (event, owner) = self.event.as_ref()?;
        if Arc::ptr_eq(owner, &stream.context) { Some(*event) } else { None }
    }

    /// Comes after each launch that the driver accepted.
    pub fn after_launch(&mut self, gate: &Gate, stream: &Arc<StreamState>, was_shadow: bool) {
        self.stream = Some(Arc::clone(stream));
        let event = if was_shadow || self.has_changed_streams { self.event_for(stream) } else { None };
        self.is_recorded = event.is_some_and(|event| {
            let _inside = gate.enter();
            event.record(stream.handle).is_ok()
        });
    }
}

impl Drop for LaunchOrder {
    fn drop(&mut self) {
        if let Some((event, owner)) = &self.event {
            owner.events.give_back([*event]);
        }
    }
}
