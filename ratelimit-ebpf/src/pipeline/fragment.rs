//! The fast path for a fragment in a plain frame. It only drops: a fragment that passes takes the
//! full path, which keeps count of what its datagram has paid for.

use aya_ebpf::{
    bindings::{xdp_action::XDP_ABORTED, xdp_md},
    programs::XdpContext,
};
use ratelimit_common::{
    address::Family,
    flow::Connection,
    policy::Generation,
    state::{CacheEntry, Flags},
};

use super::conclude::conclude;
use crate::{
    cache, clock,
    flows::{fragments, ingress},
    maps,
    parse::{
        Headers, IpHeader,
        plain::{self, Plain, Visitor},
    },
};

#[inline(always)]
pub fn filter(ctx: &XdpContext) -> Option<u32> {
    Some(drop_fragment(ctx.ctx)).filter(|&action| action != XDP_ABORTED)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn drop_fragment(ctx: *mut xdp_md) -> u32 {
    let ctx = XdpContext::new(ctx);
    plain::visit(&ctx, FragmentPath(&ctx)).unwrap_or(XDP_ABORTED)
}

struct FragmentPath<'a>(&'a XdpContext);

impl Visitor for FragmentPath<'_> {
    type Output = Option<u32>;

    #[inline(always)]
    fn plain(self, packet: Plain<impl IpHeader>) -> Option<u32> {
        // IPv6 has its fragments in an extension header.
        let control = maps::control().filter(|_| packet.ip_version() == Family::IPV4)?;
        let ((cpu, tick), fragment, len) =
            (clock::cpu_and_tick(), packet.fragment(), packet.len(self.0));
        let datagram = fragments::datagram(&packet, fragment, tick)?;
        if fragment.is_later() {
            if datagram.may_pass(len) {
                return None;
            } else if let Some(counter) = datagram.dropped_as() {
                return Some(conclude(cpu, counter, len));
            }
        }
        let changes = control.changes.of(Family::IPV4, packet.sender());
        let generation = control.generation.get();
        // A dry run lets it through, and a DHCP answer takes no cached verdict.
        if generation.has(Generation::DRY_RUN)
            || packet.service().is_dhcp_answer()
            || ingress::connection(&packet, (control, generation), tick, |now, is_asked| {
                ingress::look_up_frame(self.0.ctx, now, is_asked)
            }) != Connection::NONE
        {
            return None;
        }
        let charge = packet.charge(len);
        let place = cache::place_of_packet(
            (&packet, Connection::NONE, charge.packets),
            control,
            (changes, generation),
            (cpu, tick),
        );
        let is_refusal = |entry: &&CacheEntry| {
            !entry.flags.get().has(Flags::LEASE.with(Flags::LINKS)) && entry.can_drop(charge.bytes)
        };
        let counter = cache::live_entry(place).filter(is_refusal)?.count_drop();
        if fragment.is_first() {
            datagram.drop(counter);
        }
        Some(conclude(cpu, counter, len))
    }

    #[inline(always)]
    fn other(self) -> Option<u32> {
        None
    }
}
