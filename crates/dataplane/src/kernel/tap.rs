//! Copies of frames from the running program, for `capture` and `suggest`.

use std::time::Duration;

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type;
pub use ratelimit_common::report::Sample;
use ratelimit_common::{control::Control, policy::Generation};
use ratelimit_policy::clock;

use super::{
    mapped::Mapped,
    maps::{Maps, create_inner, set_inner},
};
use crate::compile::per_second;

const RING_BYTES: u32 = 4 << 20;
/// The program stops copying by itself if it is not read for this long.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct TapOptions {
    /// Passed packets too.
    pub all_packets: bool,
    /// Takes one source in two to the power of this, with all of its packets.
    pub source_sampling: u32,
    pub packets_per_second: u64,
}

/// Never wakes its reader: call [`TapReader::drain`] every few milliseconds.
pub struct TapReader {
    ring: RingBuf<MapData>,
    control: Mapped<Control>,
}

pub struct Tap<'a>(pub(super) &'a Maps);

impl Tap<'_> {
    /// There is one tap, so this ends any other.
    pub fn start(&self, options: TapOptions) -> Result<TapReader> {
        let ring = create_inner("tap", bpf_map_type::BPF_MAP_TYPE_RINGBUF, (0, 0), RING_BYTES, 0)?;
        set_inner(&self.0.tap, 0, Some(&ring))?;
        let rate = options.packets_per_second;
        let budget = per_second(rate, rate / 4, self.0.sizes.machine.tick);
        let mut control = Mapped::<Control>::new(&self.0.control_map)?;
        control.write(|control| &control[0].tap.budget, &budget);
        let tap = &self.0.control().tap;
        tap.spent.set(0);
        tap.all_packets.set(options.all_packets.into());
        tap.source_mask.set(!u32::MAX.unbounded_shl(options.source_sampling));
        tap.until.set(clock::after(TIMEOUT));
        let reader = TapReader { ring: Map::RingBuf(ring).try_into()?, control };
        self.0.control().generation.publish(self.0.generation().flags() | Generation::TAP, false);
        Ok(reader)
    }

    pub fn stop(&self) -> Result<()> {
        self.0.control().generation.publish(self.0.generation().flags() & !Generation::TAP, false);
        set_inner(&self.0.tap, 0, None)
    }
}

impl TapReader {
    /// Visits what has come since the last call, and keeps the tap open.
    pub fn drain(&mut self, mut visit: impl FnMut(&Sample)) {
        self.control[0].tap.until.set(clock::after(TIMEOUT));
        // The bound lets the caller go on under a flood that refills the ring as fast.
        for _ in 0..RING_BYTES as usize / size_of::<Sample>() {
            let Some(item) = self.ring.next() else { break };
            bytemuck::try_from_bytes(&item).into_iter().for_each(&mut visit);
        }
    }
}
