//! Remembers what became of a first fragment, for the later ones.

use ratelimit_common::{
    flow::{Connection, Datagram},
    opaque::checked,
    outcome::CounterId,
    time::Tick,
};

use super::time;
use crate::{
    context::Context,
    maps,
    parse::{Fragment, Headers},
};

#[inline(always)]
pub fn datagram(
    packet: &impl Headers,
    fragment: Fragment,
    tick: Tick,
) -> Option<Datagram<'static>> {
    let ends = (packet.sender(), packet.destination());
    Some(Datagram::new(maps::flow_state()?, ends, fragment.identification, time(tick)))
}

/// `is_charged` says that the fragment has met a limit.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_first_fragment(cx: &Context, counter: u32, is_charged: u32) -> u32 {
    let Some(cx) = checked(cx) else { return 0 };
    let (packet, counter) = (&cx.packet, CounterId::from_bits(counter));
    let Some(datagram) = datagram(packet, packet.fragment, cx.clock.tick()) else { return 0 };
    if counter.is_drop() {
        datagram.drop(counter);
    } else if cx.connection == Connection::OWN {
        datagram.pass(true, u8::MAX, u16::MAX);
    } else if is_charged != 0 {
        let bytes = packet.charge.bytes.saturating_sub(packet.len).min(u16::MAX.into());
        datagram.pass(false, (packet.charge.packets as u8).wrapping_sub(1), bytes as u16);
    }
    1
}
