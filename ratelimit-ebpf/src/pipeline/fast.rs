//! Most packets end here, having touched no memory but their cache entries and a counter.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::{bindings::xdp_action::XDP_PASS, programs::XdpContext};
use bytemuck::Zeroable;
use ratelimit_common::{
    control::Control,
    flow::Connection,
    policy::Generation,
    state::{CacheEntry, Flags, Place},
    time::Tick,
};

use super::{conclude::conclude, fragment, linked};
use crate::{
    cache, clock, context,
    flows::ingress,
    maps,
    parse::{
        Headers, IpHeader, Service,
        plain::{self, Plain, Visitor},
    },
};

/// Returns the action. If there is none, it leaves what it has found in the context.
#[inline(always)]
pub fn filter(ctx: &XdpContext) -> Option<u32> {
    // First, because the compiler saves its registers around each helper call.
    let (cpu, tick) = clock::cpu_and_tick();
    plain::visit(ctx, FastPath { ctx, control: maps::control()?, cpu, tick })
}

/// The place is [`Place::NONE`] if the frame is not plain.
#[inline(always)]
fn hand_on(cpu: u32, place: Place, generation: Generation, connection: Connection) -> Option<u32> {
    let cx = context::of_cpu(cpu)?;
    (cx.place, cx.generation, cx.connection) = (place, generation, connection);
    None
}

#[derive(Clone, Copy)]
struct FastPath<'a> {
    ctx: &'a XdpContext,
    control: &'a Control,
    cpu: u32,
    tick: Tick,
}

impl Visitor for FastPath<'_> {
    type Output = Option<u32>;

    #[inline(always)]
    fn plain(self, packet: Plain<impl IpHeader>) -> Option<u32> {
        let Self { control, cpu, tick, .. } = self;
        let changes = control.changes.of(packet.ip_version(), packet.sender());
        let generation = control.generation.get();
        if unlikely(generation.has(Generation::TAP | Generation::TUNNELS | Generation::NAT64))
            && (generation.has(Generation::TAP) || packet.may_hide_its_source(generation))
        {
            return self.other();
        }
        if unlikely(packet.is_icmp_error()) {
            return self.other();
        } else if unlikely(packet.is_fragment()) {
            return match fragment::filter(self.ctx) {
                Some(action) => Some(action),
                None => hand_on(cpu, Place::OF_FRAGMENT, generation, Connection::NONE),
            };
        }
        let connection =
            ingress::connection(&packet, (control, generation), tick, |now, is_asked| {
                ingress::look_up_frame(self.ctx.ctx, now, is_asked)
            });
        let place = cache::place_of_packet(
            (&packet, connection, 1),
            control,
            (changes, generation),
            (cpu, tick),
        );
        match cache::live_entry(place)
            .and_then(|entry| self.by_entry(&packet, place, entry, generation))
        {
            Some(action) => {
                if action == XDP_PASS {
                    ingress::note_pass(&packet, connection, tick, |now| {
                        ingress::mark_frame(self.ctx.ctx, now)
                    });
                }
                Some(action)
            }
            None => hand_on(cpu, place, generation, connection),
        }
    }

    #[inline(always)]
    fn other(self) -> Option<u32> {
        hand_on(self.cpu, Place::NONE, Generation::zeroed(), Connection::NONE)
    }
}

impl FastPath<'_> {
    #[inline(always)]
    fn by_entry(
        self,
        packet: &Plain<impl IpHeader>,
        place: Place,
        entry: &CacheEntry,
        generation: Generation,
    ) -> Option<u32> {
        let (len, flags, cpu) = (packet.len(self.ctx), entry.flags.get(), self.cpu);
        if likely(!flags.has(Flags::LINKS)) {
            return if flags.has(Flags::LEASE) {
                likely(entry.can_pass(len)).then(|| conclude(cpu, entry.pass(len), len))
            } else {
                likely(entry.can_drop(len) && !may_be_dhcp_answer(packet))
                    .then(|| conclude(cpu, entry.count_drop(), len))
            };
        }
        if unlikely(!entry.decides(len) || may_be_dhcp_answer(packet)) {
            return None;
        }
        let counter = if flags.has(Flags::DRY_RULE) {
            linked::by_dry_rule_entry(entry, place, cpu, len)?
        } else {
            linked::by_shared_entries(
                entry,
                packet.source(),
                (self.control, generation),
                (cpu, self.tick),
                len,
            )?
        };
        Some(conclude(cpu, counter, len))
    }
}

/// The cache cannot tell a DHCP answer from its source's other packets.
#[inline(always)]
fn may_be_dhcp_answer(packet: &Plain<impl IpHeader>) -> bool {
    unlikely(packet.port_if_any() == Service::DHCP_CLIENT_PORT)
}
