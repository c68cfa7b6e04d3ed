//! Copies the start of some frames to the daemon, while somebody is capturing.

use aya_ebpf::{
    bindings::xdp_md,
    helpers::{bpf_ktime_get_coarse_ns, bpf_xdp_load_bytes},
    programs::XdpContext,
};
use ratelimit_common::{
    meter::Bucket,
    opaque::opaque,
    outcome::CounterId,
    report::{Sample, Tap},
    time::Moment,
};

use crate::{
    clock,
    maps::{self, TAP, setting},
    parse::{Packet, frame_len},
};

#[inline(always)]
pub fn offer(ctx: *mut xdp_md, counter: CounterId, packet: &Packet) {
    tap_frame(ctx, counter.bits(), Tap::source_hash(packet.source));
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn tap_frame(ctx: *mut xdp_md, counter: u32, source_hash: u32) -> u32 {
    copy(&XdpContext::new(ctx), CounterId::from_bits(counter), source_hash).is_some().into()
}

#[inline(always)]
fn copy(ctx: &XdpContext, counter: CounterId, source_hash: u32) -> Option<()> {
    let tap = &maps::control()?.tap;
    let wanted = (counter.is_drop() || tap.all_packets.get() != 0)
        && source_hash & tap.source_mask.get() == 0;
    if !wanted {
        return None;
    }
    // The coarse clock is cheap, and good enough to turn most packets of a flood away.
    // SAFETY: the helper has no arguments and cannot fail.
    let about_now = Moment(unsafe { bpf_ktime_get_coarse_ns() });
    if about_now >= tap.until.get() {
        return None;
    }
    Bucket(&tap.budget).take(&tap.spent, 1, about_now).ok()?;

    let now = clock::read();
    let frame_len = frame_len(ctx);
    // In this form the verifier sees that the length is neither zero nor too large.
    let last = opaque(u64::from(frame_len.saturating_sub(1)));
    let captured = opaque(last.min(Sample::SNAP_LEN as u64 - 1)) + 1;
    let mut entry = TAP.get(0)?.reserve(0)?;
    let (sample, raw_ip) = (entry.as_mut_ptr(), setting!(raw_ip));
    // SAFETY: the ring has lent us a whole sample, and `captured` fits its data.
    let loaded = unsafe {
        (*sample).at = now;
        (*sample).frame_len = frame_len;
        (*sample).ifindex = ctx.ingress_ifindex() as u32;
        (*sample).counter = counter;
        (*sample).captured = captured as u16;
        (*sample).raw_ip = raw_ip;
        bpf_xdp_load_bytes(ctx.ctx, 0, (&raw mut (*sample).data).cast(), captured as u32)
    };
    // The daemon reads on a timer, which spares every packet a wake-up.
    let quietly = aya_ebpf::bindings::BPF_RB_NO_WAKEUP.into();
    if loaded == 0 {
        entry.submit(quietly)
    } else {
        entry.discard(quietly)
    }
    Some(())
}
