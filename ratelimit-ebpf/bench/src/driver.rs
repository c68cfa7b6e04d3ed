//! Rewrites the one frame of a test run into many sources' traffic.

use core::mem::offset_of;

use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, ProgramArray};
use aya_ebpf::programs::XdpContext;
use network_types::eth::EthHdr;
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use network_types::vlan::VlanHdr;

use crate::field;
use crate::plan::{Plan, Service, address_bits, ipv6_prefix};

#[map]
static PLAN: PerCpuArray<Plan> = PerCpuArray::with_max_entries(1, 0);

/// Hands the next packet to the program in `target`, and returns only if that fails.
#[inline(always)]
pub fn drive(ctx: &XdpContext, target: &ProgramArray) {
    if rewrite(ctx).is_some() {
        // SAFETY: nothing here needs dropping when the call does not return.
        unsafe { target.tail_call(ctx, 0) };
    }
}

#[inline(always)]
fn rewrite(ctx: &XdpContext) -> Option<()> {
    // SAFETY: the value is this CPU's own.
    let plan = unsafe { &mut *PLAN.get_ptr_mut(0)? };
    plan.random = plan.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    if plan.vlan == 0 {
        rewrite_ip(ctx, plan, EthHdr::LEN)
    } else {
        rewrite_ip(ctx, plan, EthHdr::LEN + VlanHdr::LEN)
    }
}

#[inline(always)]
fn rewrite_ip(ctx: &XdpContext, plan: &mut Plan, ip: usize) -> Option<()> {
    // The high half chooses the source, and a hash of it all else.
    let (random, other) =
        (plan.random >> 32, (plan.random ^ plan.random >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9));
    let is_flood = ((other >> 56) as u32) < plan.flood_share;
    let (first, pool) = if is_flood {
        (plan.pool, plan.flood_pool)
    } else {
        (0, plan.pool >> ((other >> 52) as u32 & plan.halvings))
    };
    let number = if pool == 0 {
        plan.next = plan.next.wrapping_add(1);
        plan.next.wrapping_sub(1)
    } else {
        first + ((random * u64::from(pool)) >> 32) as u32
    };
    let bits = address_bits(number);
    let service = if is_flood {
        &plan.flood
    } else {
        &plan.services.as_flattened()[(other >> 46) as usize % 64]
    };

    if plan.ipv6 == 0 {
        write(ctx, ip + offset_of!(Ipv4Hdr, src_addr), bits.to_be())?;
        set_service(ctx, plan, (service, other), ip + offset_of!(Ipv4Hdr, proto), ip + Ipv4Hdr::LEN)
    } else {
        // In one store: a wide load of narrower stores would stall the CPU.
        write(ctx, ip + offset_of!(Ipv6Hdr, src_addr), ipv6_prefix(bits).to_be())?;
        set_service(
            ctx,
            plan,
            (service, other),
            ip + offset_of!(Ipv6Hdr, next_hdr),
            ip + Ipv6Hdr::LEN,
        )
    }
}

#[inline(always)]
fn set_service(
    ctx: &XdpContext,
    plan: &Plan,
    (service, random): (&Service, u64),
    protocol: usize,
    transport: usize,
) -> Option<()> {
    if plan.has_services == 0 {
        return Some(());
    }
    let pick = |[first, count]: [u16; 2], random: u64| {
        u32::from(first) + ((u32::from(random as u16) * u32::from(count)) >> 16)
    };
    // Both ports in one store, for the same reason.
    let ports = pick(service.source_ports, random >> 30) << 16 | pick(service.ports, random >> 14);
    write(ctx, protocol, service.protocol as u8)?;
    write(ctx, transport, ports.to_be())?;
    // A header of five words, and the flags. In UDP this is payload, or past the end.
    let _ = write(ctx, transport + 12, (0x5000 | service.tcp_flags).to_be());
    Some(())
}

#[inline(always)]
fn write<T>(ctx: &XdpContext, offset: usize, value: T) -> Option<()> {
    // SAFETY: `field` checked the bounds, and the verifier allows any alignment in a packet.
    unsafe { field::<T>(ctx, offset)?.write_volatile(value) };
    Some(())
}
