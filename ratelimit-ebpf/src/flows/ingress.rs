//! Which connection an arriving packet belongs to.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::{bindings::xdp_md, programs::XdpContext};
use bytemuck::Zeroable;
use ratelimit_common::{
    control::Control,
    flow::{Connection, FlowId},
    meter::Bucket,
    opaque::{checked, element},
    policy::{Generation, Transport},
    time::Tick,
};

use super::{time, tracker};
use crate::{
    context::Context,
    maps,
    parse::{
        Frame, Headers, ICMP_HEADER_LEN, Icmp, IpHeader, Packet,
        plain::{self, Plain, Visitor},
        sent::Sent,
    },
};

/// For all but ICMP errors and later fragments. Most packets need only a word of the port's.
/// `look_up` is [`look_up_frame`] or [`look_up_packet`].
#[inline(always)]
pub fn connection(
    packet: &impl Headers,
    (control, generation): (&Control, Generation),
    tick: Tick,
    look_up: impl FnOnce(u32, u32) -> u32,
) -> Connection {
    let (Some(state), now) = (maps::flow_state(), time(tick)) else { return Connection::NONE };
    let (protocol, port) = packet.local_end();
    let is_asked = unlikely(generation.has(Generation::ESTABLISHED))
        && protocol == Transport::TCP
        && control.bank(generation).services.reads_tcp_state(port);
    if likely(
        !state.own.may_hold_port(protocol, port, now) && !is_asked && given() == Connection::NONE,
    ) {
        return Connection::NONE;
    }
    let found = Connection(look_up(now.0, is_asked.into()));
    if found != Connection::OWN || likely(generation.has(Generation::EXEMPT_OWN)) {
        found
    } else if protocol == Transport::TCP {
        Connection::ESTABLISHED
    } else {
        Connection::NONE
    }
}

/// What a simulation says in place of the tables.
#[inline(always)]
fn given() -> Connection {
    maps::test_input().map_or(Connection::NONE, |input| input.connection.get())
}

/// Returns a [`Connection`]. It looks for an established one only if that `is_asked`. It parses the
/// plain frame again, which keeps the fast path short.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn look_up_frame(ctx: *mut xdp_md, now: u32, is_asked: u32) -> u32 {
    look_up(plain::visit(&XdpContext::new(ctx), ReadFlow), now, is_asked).0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn look_up_packet(packet: &Packet, now: u32, is_asked: u32) -> u32 {
    checked(packet).map_or(Connection::NONE, |packet| look_up(Arrival::of(packet), now, is_asked)).0
}

#[inline(always)]
fn look_up(Arrival { id, acknowledged, has_flow }: Arrival, now: u32, is_asked: u32) -> Connection {
    let Some(tracker) = tracker(now).filter(|_| has_flow) else { return Connection::NONE };
    if given() != Connection::NONE {
        given()
    } else if tracker.is_own(id) {
        Connection::OWN
    } else if is_asked != 0 && tracker.is_established(id, acknowledged) {
        Connection::ESTABLISHED
    } else {
        Connection::NONE
    }
}

/// What the tables need to know of a packet.
#[derive(Zeroable)]
struct Arrival {
    id: FlowId,
    acknowledged: u32,
    /// False for a SYN, for one.
    has_flow: bool,
}

impl Arrival {
    #[inline(always)]
    fn of(packet: &impl Headers) -> Self {
        let service = packet.service();
        let has_flow = service.is(Transport::TCP)
            || service.is(Transport::UDP)
            || service.icmp == Icmp::ECHO_REPLY;
        let Some(state) = maps::flow_state().filter(|_| has_flow) else { return Self::zeroed() };
        Self {
            id: packet.flow().id(state.seed.get()),
            acknowledged: packet.acknowledged(),
            has_flow,
        }
    }
}

struct ReadFlow;

impl Visitor for ReadFlow {
    type Output = Arrival;

    #[inline(always)]
    fn plain(self, packet: Plain<impl IpHeader>) -> Arrival {
        Arrival::of(&packet)
    }

    #[inline(always)]
    fn other(self) -> Arrival {
        Arrival::zeroed()
    }
}

/// Call for each packet that is let through. `mark` is [`mark_frame`] or [`mark_packet`].
#[inline(always)]
pub fn note_pass(
    packet: &impl Headers,
    connection: Connection,
    tick: Tick,
    mark: impl FnOnce(u32) -> u32,
) {
    let ((protocol, port), now) = (packet.local_end(), time(tick));
    if protocol == Transport::UDP
        && unlikely(maps::flow_state().is_some_and(|state| !state.served.is_busy(port, now)))
        && connection == Connection::NONE
    {
        mark(now.0);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn mark_frame(ctx: *mut xdp_md, now: u32) -> u32 {
    mark(plain::visit(&XdpContext::new(ctx), ReadFlow), now)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn mark_packet(packet: &Packet, now: u32) -> u32 {
    checked(packet).map_or(0, |packet| mark(Arrival::of(packet), now))
}

#[inline(always)]
fn mark(arrival: Arrival, now: u32) -> u32 {
    let Some(tracker) = tracker(now).filter(|_| arrival.has_flow) else { return 0 };
    tracker.note_arrival(arrival.id);
    1
}

/// Whether a TCP segment that is being dropped belongs to an established connection.
#[inline(always)]
pub fn is_established(cx: &Context) -> bool {
    cx.connection != Connection::NONE
        || look_up_packet(&cx.packet, time(cx.clock.tick()).0, 1) != Connection::NONE.0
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
