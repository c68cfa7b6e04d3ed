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

use aya_ebpf::{bindings::xdp_action, macros::xdp, programs::XdpContext};
use ratelimit_common::{
    outcome::{CounterId, Reason, Verdict},
    policy::{Generation, RuleSlot},
};

use crate::{cache::Slot, packet::Parsed, report::counters};

#[xdp(frags)]
pub fn ratelimit(ctx: XdpContext) -> u32 {
    // The lookups that can fail here are of array elements that always exist.
    filter(&ctx).unwrap_or(xdp_action::XDP_PASS)
}

#[inline(always)]
fn filter(ctx: &XdpContext) -> Option<u32> {
    let control = maps::control()?;
    let generation = control.generation.get();
    let bank = &control.banks[generation.bank()];
    let cpu = maps::cpu();

    let case = maps::case()?;
    let parsed = case.packet.parse(ctx);
    let counter = if core::intrinsics::likely(parsed == Parsed::Ip) {
        let slot = Slot::of(&case.packet, generation, bank, cpu);
        let tick = clock::tick();
        let hit = slot.find(case.packet.len, tick)?;
        if let Some(counter) = hit.take_drop(|| case.packet.may_be_reply(bank)) {
            counter
        } else {
            case.open(generation, slot, &hit, tick);
            decide::decide(ctx, case, bank, &hit)?
        }
    } else {
        let verdict = match parsed {
            Parsed::Malformed => Verdict::drop(Reason::Malformed),
            _ => Verdict::PASS,
        };
        CounterId::new(RuleSlot::NONE, verdict, counters::effect(generation))
    };

    counters::count(cpu, counter, case.packet.len);
    if let Some(scene) = maps::scene() {
        scene.counter.set(counter);
    }
    if core::intrinsics::unlikely(generation.has(Generation::TAP)) {
        report::tap::offer(ctx, counter, &case.packet);
    }
    Some(if counter.is_dropped() { xdp_action::XDP_DROP } else { xdp_action::XDP_PASS })
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a program that could panic does not load.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
