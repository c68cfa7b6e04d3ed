//! Which connection an arriving packet belongs to.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::bindings::xdp_md;
use ratelimit_common::{
    control::Control,
    flow::{Connection, FlowId, FlowState},
    meter::Bucket,
    opaque::{checked, element},
    policy::{Generation, Transport},
    time::Tick,
};

use super::{join, split, time, tracker};
use crate::{
    context::Context,
    maps,
    parse::{Frame, Headers, ICMP_HEADER_LEN, Icmp, sent::Sent},
};

/// For all but ICMP errors and later fragments. Most packets need only a word of the port's.
#[inline(always)]
pub fn connection(
    packet: &impl Headers,
    (control, generation): (&Control, Generation),
    tick: Tick,
) -> Connection {
    let (Some(state), now) = (maps::flow_state(), time(tick)) else { return Connection::NONE };
    let (protocol, port) = packet.local_end();
    let is_asked = unlikely(generation.has(Generation::ESTABLISHED))
        && protocol == Transport::TCP
        && control.bank(generation).services.reads_tcp_state(port);
    let given = maps::test_input().map_or(Connection::NONE, |input| input.connection.get());
    if likely(
        !state.own.may_hold_port(protocol, port, now) && !is_asked && given == Connection::NONE,
    ) {
        return Connection::NONE;
    }
    let Some(id) = id(packet, state) else { return Connection::NONE };
    let ([ends, rest], acknowledged) = (split(id), packet.acknowledged());
    let found = match given {
        Connection::NONE => {
            Connection(find_connection(ends, rest, now.0, is_asked.into(), acknowledged))
        }
        _ => given,
    };
    if found != Connection::OWN || likely(generation.has(Generation::EXEMPT_OWN)) {
        found
    } else if protocol == Transport::TCP {
        Connection::ESTABLISHED
    } else {
        Connection::NONE
    }
}

/// `None` for a packet that no flow can have, such as a SYN.
#[inline(always)]
fn id(packet: &impl Headers, state: &FlowState) -> Option<FlowId> {
    let service = packet.service();
    (service.is(Transport::TCP) || service.is(Transport::UDP) || service.icmp == Icmp::ECHO_REPLY)
        .then(|| packet.flow().id(state.seed.get()))
}

/// Returns a [`Connection`]. It looks for an established one only if that `is_asked`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_connection(
    ends: u64,
    rest: u64,
    now: u32,
    is_asked: u32,
    acknowledged: u32,
) -> u32 {
    let (Some(tracker), id) = (tracker(now), join(ends, rest)) else { return 0 };
    if tracker.is_own(id) {
        Connection::OWN.0
    } else if is_asked != 0 && tracker.is_established(id, acknowledged) {
        Connection::ESTABLISHED.0
    } else {
        Connection::NONE.0
    }
}

/// Call for each packet that is let through.
#[inline(always)]
pub fn note_pass(packet: &impl Headers, connection: Connection, tick: Tick) {
    let ((protocol, port), now) = (packet.local_end(), time(tick));
    if protocol == Transport::UDP
        && let Some(state) = maps::flow_state()
        && unlikely(!state.served.is_busy(port, now))
        && connection == Connection::NONE
        && let Some(id) = id(packet, state)
    {
        let [ends, rest] = split(id);
        note_arrival(ends, rest, now.0);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_arrival(ends: u64, rest: u64, now: u32) -> u32 {
    tracker(now).map(|tracker| tracker.note_arrival(join(ends, rest))).is_some().into()
}

/// Whether a TCP segment that is being dropped belongs to an established connection.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_established(cx: &Context) -> u32 {
    let (Some(cx), Some(state)) = (checked(cx), maps::flow_state()) else { return 0 };
    if cx.connection != Connection::NONE {
        return 1;
    }
    let [ends, rest] = split(cx.packet.flow().id(state.seed.get()));
    find_connection(ends, rest, time(cx.clock.tick()).0, 1, cx.packet.acknowledged())
}

/// Whether an ICMP error is about a packet that the host has sent, and within the budget for those.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_wanted_error(ctx: *mut xdp_md, cx: &Context) -> u32 {
    checked(cx).and_then(|cx| take_error_token(ctx, cx)).is_some().into()
}

#[inline(always)]
fn take_error_token(ctx: *mut xdp_md, cx: &Context) -> Option<()> {
    let quoted = Frame { ctx, start: cx.packet.payload_at + ICMP_HEADER_LEN };
    let flow = Sent::parse(quoted, cx.packet.ip_version)
        .filter(|it| it.flow.local == cx.packet.destination)?
        .flow;
    let tracker = tracker(time(cx.clock.tick()).0)?;
    let id = flow.id(tracker.state.seed.get());
    let budget = element(&tracker.state.error_budgets, id.peer());
    tracker.has_sent(id).then_some(())?;
    Bucket(&cx.bank()?.error_budget).take(budget, 1, cx.clock.now()).ok()
}
