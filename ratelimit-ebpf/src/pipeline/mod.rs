//! A packet's way through the stages. The *fast path* parses a plain frame and asks only the verdict
//! cache. Any packet that this leaves undecided takes the *full path*.

mod conclude;
mod fast;
mod fragment;
mod full;
mod linked;

use aya_ebpf::programs::XdpContext;

#[inline(always)]
pub fn filter(ctx: &XdpContext) -> Option<u32> {
    fast::filter(ctx).or_else(
        #[inline(always)]
        || full::filter(ctx),
    )
}
