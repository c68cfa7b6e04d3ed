//! The usual XDP rate limiter, done well: an LRU hash of tokens and a timestamp for each source,
//! the precise clock for each packet, and one per-CPU counter. No lock, no division, no rules.

use core::mem::offset_of;

use aya_ebpf::Global;
use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{LruHashMap, PerCpuArray};
use aya_ebpf::programs::XdpContext;
use network_types::eth::{EthHdr, EtherType};
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};

use crate::field;

const SOURCES: u32 = 262_144;
/// Tokens are billionths of a packet, so that a nanosecond earns `RATE` of them.
const PACKET: u64 = 1_000_000_000;

/// Packets a second, and also the burst.
#[unsafe(no_mangle)]
static RATE: Global<u64> = Global::new(0);

#[map]
static BUCKETS_V4: LruHashMap<u32, Bucket> = LruHashMap::with_max_entries(SOURCES, 0);
#[map]
static BUCKETS_V6: LruHashMap<u64, Bucket> = LruHashMap::with_max_entries(SOURCES, 0);
/// Packets, by XDP action.
#[map]
static VERDICTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(XDP_PASS + 1, 0);

#[repr(C)]
struct Bucket {
    tokens: u64,
    updated: u64,
}

#[inline(always)]
pub fn limit(ctx: &XdpContext) -> u32 {
    let action = judge(ctx).unwrap_or(XDP_PASS);
    if let Some(count) = VERDICTS.get_ptr_mut(action) {
        // SAFETY: the value is this CPU's own.
        unsafe { *count += 1 };
    }
    action
}

#[inline(always)]
fn judge(ctx: &XdpContext) -> Option<u32> {
    let kind: u16 = read(ctx, offset_of!(EthHdr, ether_type))?;
    if kind == EtherType::Ipv4 as u16 {
        Some(charge(&BUCKETS_V4, read(ctx, EthHdr::LEN + offset_of!(Ipv4Hdr, src_addr))?))
    } else if kind == EtherType::Ipv6 as u16 {
        Some(charge(&BUCKETS_V6, read(ctx, EthHdr::LEN + offset_of!(Ipv6Hdr, src_addr))?))
    } else {
        None
    }
}

#[inline(always)]
fn charge<Source>(buckets: &LruHashMap<Source, Bucket>, source: Source) -> u32 {
    // SAFETY: the helper has no precondition.
    let now = unsafe { bpf_ktime_get_ns() };
    let (rate, full) = (RATE.load(), RATE.load() * PACKET);
    let Some(bucket) = buckets.get_ptr_mut(&source) else {
        // A source that finds no room passes all the same.
        buckets.insert(&source, Bucket { tokens: full - PACKET, updated: now }, 0).ok();
        return XDP_PASS;
    };
    // SAFETY: the kernel keeps the entry's memory valid. CPUs may race on its two numbers.
    let bucket = unsafe { &mut *bucket };
    let tokens = (bucket.tokens + now.saturating_sub(bucket.updated) * rate).min(full);
    let passes = tokens >= PACKET;
    *bucket = Bucket { tokens: if passes { tokens - PACKET } else { tokens }, updated: now };
    if passes { XDP_PASS } else { XDP_DROP }
}

#[inline(always)]
fn read<T>(ctx: &XdpContext, offset: usize) -> Option<T> {
    // SAFETY: `field` checked the bounds, and the verifier allows any alignment in a packet.
    Some(unsafe { field::<T>(ctx, offset)?.read_volatile() })
}
