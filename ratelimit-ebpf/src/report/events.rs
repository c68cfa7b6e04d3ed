//! Changes of state that the daemon acts on.

use ratelimit_common::report::Event;

use crate::maps::EVENTS;

/// A full ring loses the event, but not the state, which is in the maps.
#[inline(always)]
pub fn send(event: &Event) {
    let _ = EVENTS.output(event, 0);
}
