//! Remembers what became of a first fragment, for the later ones.

use ratelimit_common::{
    flow::{Connection, Fate},
    hash::mix,
    opaque::checked,
    outcome::CounterId,
};

use super::time;
use crate::{context::Context, maps, parse::Packet};

#[inline(always)]
fn datagram(packet: &Packet, seed: u64) -> u64 {
    let (from, to) = (packet.sender, packet.destination);
    let hash = mix(mix(seed ^ from.high) ^ to.high);
    mix(mix(mix(hash ^ from.low) ^ to.low) ^ u64::from(packet.fragment.identification))
}

#[inline(always)]
pub fn fate(cx: &Context) -> Fate {
    let Some(state) = maps::flow_state() else { return Fate::Unknown };
    state.fragments.fate(
        datagram(&cx.packet, state.seed.get()),
        cx.packet.len,
        time(cx.clock.tick()),
    )
}

/// `is_charged` says that the fragment has met a limit.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_first_fragment(cx: &Context, counter: u32, is_charged: u32) -> u32 {
    let (Some(cx), Some(state)) = (checked(cx), maps::flow_state()) else { return 0 };
    let (packet, counter) = (&cx.packet, CounterId::from_bits(counter));
    let (datagram, now) = (datagram(packet, state.seed.get()), time(cx.clock.tick()));
    if counter.is_drop() {
        state.fragments.drop(datagram, counter, now);
    } else if cx.connection == Connection::OWN {
        state.fragments.pass(datagram, true, (u8::MAX, u16::MAX), now);
    } else if is_charged != 0 {
        let bytes = packet.charge.bytes.saturating_sub(packet.len).min(u16::MAX.into());
        state.fragments.pass(
            datagram,
            false,
            ((packet.charge.packets as u8).wrapping_sub(1), bytes as u16),
            now,
        );
    }
    1
}
