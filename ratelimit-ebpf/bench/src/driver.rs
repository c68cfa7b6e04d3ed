//! Rewrites the one frame of a test run into many sources' traffic.

use core::mem::offset_of;

use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, ProgramArray};
use aya_ebpf::programs::XdpContext;
use network_types::eth::EthHdr;
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};

use crate::field;
use crate::plan::Plan;

/// Linux's default range of ephemeral ports.
const HIGH_PORTS: core::ops::Range<u32> = 32768..61000;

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
    let number = if plan.pool == 0 {
        plan.next = plan.next.wrapping_add(1);
        plan.next.wrapping_sub(1)
    } else {
        (((plan.random >> 32) * u64::from(plan.pool)) >> 32) as u32
    };
    let bits = address_bits(number);

    if plan.ipv6 == 0 {
        write(ctx, EthHdr::LEN + offset_of!(Ipv4Hdr, src_addr), bits.to_be())?;
        set_port(ctx, plan, EthHdr::LEN + Ipv4Hdr::LEN)
    } else {
        // A /64 in 2a00::/8, in one store: a wide load of narrower stores would stall the CPU.
        let prefix = 0x2a << 56 | u64::from(bits) << 24;
        write(ctx, EthHdr::LEN + offset_of!(Ipv6Hdr, src_addr), prefix.to_be())?;
        set_port(ctx, plan, EthHdr::LEN + Ipv6Hdr::LEN)
    }
}

#[inline(always)]
fn set_port(ctx: &XdpContext, plan: &Plan, transport: usize) -> Option<()> {
    if plan.high_ports != 0 {
        let random = u32::from((plan.random >> 16) as u16);
        let port = HIGH_PORTS.start + ((random * (HIGH_PORTS.end - HIGH_PORTS.start)) >> 16);
        // Both ports in one store, for the same reason.
        write(ctx, transport, (443 << 16 | port).to_be())?;
    }
    Some(())
}

#[inline(always)]
fn write<T>(ctx: &XdpContext, offset: usize, value: T) -> Option<()> {
    // SAFETY: `field` checked the bounds, and the verifier allows any alignment in a packet.
    unsafe { field::<T>(ctx, offset)?.write_volatile(value) };
    Some(())
}

/// The IPv4 address of source `number`: a permutation, so that none comes twice.
#[inline(always)]
fn address_bits(number: u32) -> u32 {
    let bits = (number ^ 0x5bd1_e995).wrapping_mul(0x9e37_79b1);
    (bits ^ bits >> 15).wrapping_mul(0x85eb_ca6b)
}
