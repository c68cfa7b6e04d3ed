//! Changes of state that the daemon acts on.

use bytemuck::Zeroable;
use ratelimit_common::report::Event;

use crate::maps::EVENTS;

/// A full ring loses the event, but not the state, which is in the maps.
#[inline(always)]
pub fn send(event: &Event) {
    let _ = EVENTS.output(event, 0);
}

/// A function of its own, to keep the event off its caller's stack.
#[inline(never)]
pub fn send_flood_started() {
    send(&Event { kind: Event::FLOOD_STARTED, ..Event::zeroed() });
}
