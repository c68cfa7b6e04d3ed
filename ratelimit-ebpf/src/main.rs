//! The XDP program: parse, look in the verdict cache, decide, count.
//!
//! Functions marked `no_mangle` are BPF global functions. The verifier checks each once, on its
//! own, instead of once for every path that leads to it. They take raw pointers, which it knows
//! to be null or valid, and return a number. A call costs a few nanoseconds, so the common
//! paths inline all else.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "only intrinsics tell the compiler which branch is likely")]

mod cache;
mod case;
mod clock;
mod decide;
mod limit;
mod maps;
mod packet;
mod report;

use core::intrinsics::{likely, unlikely};

use aya_ebpf::{bindings::xdp_action, macros::xdp, programs::XdpContext};
use bytemuck::Zeroable;
use ratelimit_common::{
    outcome::{CounterId, Reason, Verdict},
    policy::{Control, Generation, RuleSlot},
    state::CacheEntry,
};

use crate::{
    cache::{Slot, use_entry},
    packet::{Packet, Parsed},
    report::counters,
};

#[xdp(frags)]
pub fn ratelimit(ctx: XdpContext) -> u32 {
    // The lookups that can fail here are of array elements that always exist.
    filter(&ctx).unwrap_or(xdp_action::XDP_PASS)
}

/// Most packets of a flood end here, having touched no memory but their cache line and counter.
#[inline(always)]
fn filter(ctx: &XdpContext) -> Option<u32> {
    let control = maps::control()?;
    let generation = control.generation.get();
    let mut packet = Packet::zeroed();
    let mut missed = None;
    if packet.parse_quickly(ctx) && likely(!generation.has(Generation::TAP)) {
        let cpu = maps::cpu();
        match Slot::probe(&packet, control, generation, (cpu, clock::tick()))? {
            (_, Some(entry)) if likely(!packet.may_be_reply(control) || !spares_replies(entry)) => {
                return Some(conclude(cpu, use_entry(entry), packet.len));
            }
            (slot, None) => missed = Some(slot),
            _ => {}
        }
    }
    filter_fully(ctx, control, generation, missed)
}

/// `missed` is where the cache is already known to have no verdict.
#[inline(always)]
fn filter_fully(
    ctx: &XdpContext,
    control: &Control,
    generation: Generation,
    missed: Option<Slot>,
) -> Option<u32> {
    let case = maps::case()?;
    let counter = match case.packet.parse(ctx) {
        Parsed::Ip => {
            let tick = clock::tick();
            let (slot, entry) = match missed {
                Some(slot) => (slot, None),
                None => Slot::probe(&case.packet, control, generation, (maps::cpu(), tick))?,
            };
            case.open(generation, slot, tick);
            match entry {
                None => decide::decide(ctx.ctx, case, &control.banks[generation.bank()]),
                Some(entry) if spares_replies(entry) && case.is_own_connection(ctx.ctx) => {
                    CounterId::passed(entry.counter.get().rule())
                }
                Some(entry) => use_entry(entry),
            }
        }
        Parsed::Exempt => CounterId::passed(RuleSlot::NONE),
        Parsed::Malformed | Parsed::Unusual => {
            let verdict = Verdict::drop(Reason::Malformed);
            CounterId::new(RuleSlot::NONE, verdict, counters::effect(generation))
        }
    };
    if unlikely(generation.has(Generation::TAP)) {
        report::tap::offer(ctx, counter, &case.packet);
    }
    Some(conclude(maps::cpu(), counter, case.packet.len))
}

/// Whether the entry drops packets, but not those of the host's own connections.
#[inline(always)]
fn spares_replies(entry: &CacheEntry) -> bool {
    let verdict = entry.counter.get().verdict();
    verdict.drops() && verdict != Verdict::drop(Reason::Denied)
}

#[inline(always)]
fn conclude(cpu: u32, counter: CounterId, len: u32) -> u32 {
    counters::count(cpu, counter, len);
    if let Some(scene) = maps::scene() {
        scene.counter.set(counter);
    }
    xdp_action::XDP_PASS - u32::from(counter.is_dropped())
}

const _: () = assert!(xdp_action::XDP_PASS - 1 == xdp_action::XDP_DROP);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
