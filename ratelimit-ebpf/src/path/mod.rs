//! The two ways through the program, and their common end.

mod fast;
mod full;

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS},
    programs::XdpContext,
};
use ratelimit_common::outcome::CounterId;

use crate::{maps, report::counters};

#[inline(always)]
pub fn filter(ctx: &XdpContext) -> Option<u32> {
    match fast::filter(ctx)? {
        fast::UNSETTLED => full::filter(ctx),
        action => Some(action),
    }
}

/// Counts the packet and returns its action.
#[inline(always)]
fn conclude(cpu: u32, counter: CounterId, len: u32) -> u32 {
    counters::count(cpu, counter, len);
    if let Some(scene) = maps::scene() {
        scene.counter.set(counter);
    }
    const { assert!(XDP_PASS - 1 == XDP_DROP) };
    XDP_PASS - u32::from(counter.is_dropped())
}
