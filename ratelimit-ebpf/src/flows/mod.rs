//! The host's connections. `egress` learns them, and `ingress` tells which one a packet belongs to.
//! The logic is in the common crate's `flow`.

mod egress;
pub mod fragments;
pub mod ingress;

use aya_ebpf::{macros::xdp, programs::XdpContext};
use ratelimit_common::{
    flow::{FlowLine, FlowTime, Lines, Tracker},
    time::Tick,
};

use crate::{
    clock,
    maps::{self, FLOWS, setting},
};

#[derive(Clone, Copy)]
struct FlowMap;

impl Lines for FlowMap {
    #[inline(always)]
    fn line(&self, index: u32) -> Option<&FlowLine> {
        FLOWS.get(index)
    }
}

#[inline(always)]
fn tracker(now: u32) -> Option<Tracker<'static, FlowMap>> {
    Some(Tracker { state: maps::flow_state()?, lines: FlowMap, now: FlowTime(now) })
}

#[inline(always)]
fn time(tick: Tick) -> FlowTime {
    FlowTime::of_tick(tick, setting!(flow_time_scale))
}

/// Tells the daemon the flows' time, as it cannot read jiffies. It is never attached.
#[xdp]
pub fn ratelimit_time(_: XdpContext) -> u32 {
    time(clock::cpu_and_tick().1).0
}
