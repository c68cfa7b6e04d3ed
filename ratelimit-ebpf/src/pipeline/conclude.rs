//! The end of both paths.

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use ratelimit_common::outcome::CounterId;

use crate::{maps, report::counters};

/// Counts the packet and returns its action.
#[inline(always)]
pub fn conclude(cpu: u32, counter: CounterId, len: u32) -> u32 {
    counters::count(cpu, counter, len);
    if let Some(input) = maps::test_input() {
        input.counter.set(counter);
    }
    const { assert!(XDP_PASS - 1 == XDP_DROP) };
    XDP_PASS - u32::from(counter.is_dropped())
}

/// A packet that only the dry rule would drop is counted under that rule.
#[inline(always)]
pub fn with_dry_rule(cpu: u32, enforced: CounterId, dry: CounterId, len: u32) -> CounterId {
    if !dry.is_drop() {
        return enforced;
    } else if !enforced.is_drop() {
        return dry;
    }
    counters::count(cpu, dry.as_would_drop_too(), len);
    enforced
}
