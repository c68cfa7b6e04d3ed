//! A record together with its two meters, whichever their algorithm.

use core::intrinsics::{likely, unlikely};

use bytemuck::{Pod, Zeroable};
use ratelimit_common::{
    meter::{Algorithm, Bucket, FixedWindow, Meter, SlidingWindow, Unit, Wait},
    opaque::checked,
    outcome::CounterId,
    policy::Bank,
    shared::Word,
    state::{CachedVerdict, Flags, Record, RecordId},
    time::{Moment, SECOND},
};

use crate::{
    cache::fill,
    clock::ticks_in,
    context::Context,
    maps,
    parse::Charge,
    records::{self, Limit},
};

#[derive(Clone, Copy)]
pub struct Account<'a> {
    pub cx: &'a Context,
    pub limit: &'a Limit,
    pub record: &'a Record,
    pub packets: &'a Meter,
    pub bytes: &'a Meter,
}

#[derive(Clone, Copy)]
pub struct Refusal {
    pub unit: Unit,
    pub wait: Wait,
}

impl<'a> Account<'a> {
    #[inline(always)]
    pub fn new(cx: &'a Context, bank: &'a Bank, limit: &'a Limit, record: &'a Record) -> Self {
        Self {
            cx,
            limit,
            record,
            packets: bank.meter(limit.packets),
            bytes: bank.meter(limit.bytes),
        }
    }

    /// Refills the meters if their limit has changed. A packet that started under the policy before
    /// must not turn them back, and gets `false`: under its own policy it would have found them full.
    #[inline(always)]
    pub fn restart_if_changed(self) -> bool {
        let version = Record::version_of(self.packets, self.bytes);
        if unlikely(self.record.version.get() != version) {
            let is_overtaken = maps::control()
                .is_none_or(|it| it.generation.get().bank() != self.cx.generation.bank());
            if is_overtaken && self.record.version.get() != 0 {
                return false;
            }
            self.record.restart_for(version);
        }
        true
    }

    /// Takes the current packet's tokens. It reads the clock only if the verdict depends on that.
    #[inline(always)]
    pub fn take_packet(self) -> Result<(), Refusal> {
        let (clock, Charge { packets, bytes }) = (&self.cx.clock, self.cx.packet.charge);
        let will_do = |unit, tokens| {
            let meter = self.meter(unit);
            meter.is_bucket()
                && Bucket(meter).passes_at_early_time(self.word(unit), tokens, clock.now())
        };
        // Leases already use up the 1% that an early time could add.
        let early_will_do = self.packets.lease.tokens == 0
            && will_do(Unit::Packets, packets)
            && (likely(!self.bytes.is_set()) || will_do(Unit::Bytes, bytes));
        if !early_will_do {
            clock.precise();
        }
        self.take(packets, bytes)
    }

    /// Takes both amounts or neither, at the clock's latest reading.
    #[inline(always)]
    pub fn take(self, packets: u32, bytes: u32) -> Result<(), Refusal> {
        let now = self.cx.clock.now();
        let mut refill_time = self.take_from(Unit::Packets, packets, now)?;
        if unlikely(self.bytes.is_set()) {
            match self.take_from(Unit::Bytes, bytes, now) {
                Ok(nanos) => refill_time = refill_time.max(nanos),
                Err(refusal) => {
                    self.refund_to(Unit::Packets, packets, now);
                    return Err(refusal);
                }
            }
        }
        self.record.keep_for(now, refill_time);
        Ok(())
    }

    #[inline(always)]
    pub fn refund(self, packets: u32, bytes: u32, taken_at: Moment) {
        self.refund_to(Unit::Packets, packets, taken_at);
        self.refund_to(Unit::Bytes, bytes, taken_at);
    }

    /// The cached form of a refusal. Rounding its time up is safe only for a source that
    /// is known to be over its limit, because it was refused just before.
    #[inline(always)]
    pub fn cached(
        self,
        refusal: Refusal,
        counter: CounterId,
        flags: Flags,
        is_over_limit: bool,
    ) -> CachedVerdict {
        let late_tick = is_over_limit && self.meter(refusal.unit).tolerates_a_late_tick();
        // At most a second, so that the record hears of the drops.
        let wait = refusal.wait.0.saturating_sub(late_tick.into()).min(SECOND);
        let mut ticks = ticks_in(wait) + u16::from(late_tick);
        let mut bytes = 0;
        if refusal.unit == Unit::Bytes {
            // Shorter packets may still pass.
            let shorter = self.cx.packet.charge.bytes.wrapping_sub(1);
            (bytes, ticks) =
                if shorter <= u16::MAX.into() { (shorter as u16, ticks) } else { (0, 0) };
        } else if unlikely(self.cx.packet.charge.packets > 1) && !flags.has(Flags::RECORD) {
            // A single packet may still pass, and only a source's entries tell the two apart.
            ticks = 0;
        }
        fill::ending_by(
            self.cx,
            self.limit.until,
            CachedVerdict { ticks, counter, bytes, packets: 1, flags },
        )
    }

    #[inline(always)]
    pub fn meter(self, unit: Unit) -> &'a Meter {
        if unit == Unit::Packets { self.packets } else { self.bytes }
    }

    #[inline(always)]
    pub fn word(self, unit: Unit) -> &'a Word {
        if unit == Unit::Packets { &self.record.packets } else { &self.record.bytes }
    }

    /// Returns the nanoseconds until the meter is full again.
    #[inline(always)]
    fn take_from(self, unit: Unit, tokens: u32, now: Moment) -> Result<u64, Refusal> {
        let (meter, word) = (self.meter(unit), self.word(unit));
        let refused = |wait| Refusal { unit, wait };
        if likely(meter.is_bucket()) {
            let bucket = Bucket(meter);
            if unit == Unit::Packets && unlikely(self.limit.gives_way != 0) {
                bucket.take_from_upper_half(word, tokens, now).map_err(refused)?;
            } else {
                bucket.take(word, tokens, now).map_err(refused)?;
            }
            Ok(bucket.refill_time(word, now))
        } else if meter.is_set() {
            match self.in_window(unit, tokens, false, now) {
                TAKEN => Ok(meter.window_length()),
                wait => Err(refused(Wait(wait))),
            }
        } else {
            Ok(0)
        }
    }

    #[inline(always)]
    fn refund_to(self, unit: Unit, tokens: u32, taken_at: Moment) {
        let meter = self.meter(unit);
        if tokens != 0 && meter.is_bucket() {
            Bucket(meter).refund(self.word(unit), tokens);
        } else if tokens != 0 && meter.is_set() {
            self.in_window(unit, tokens, true, taken_at);
        }
    }

    #[inline(always)]
    fn in_window(self, unit: Unit, tokens: u32, is_refund: bool, at: Moment) -> u64 {
        let (meter, request) = (
            self.meter(unit),
            bytemuck::cast(WindowRequest { tokens, is_refund: is_refund.into() }),
        );
        if meter.algorithm == Algorithm::FIXED_WINDOW {
            return charge_fixed_window(meter, self.word(unit), request, at.0);
        }
        charge_sliding_window(meter, self.limit.id.0, unit as u32, request, at.0)
    }
}

/// Fits a register, because a BPF function takes only five arguments.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct WindowRequest {
    tokens: u32,
    is_refund: u32,
}

/// What the two functions below return in place of a wait.
const TAKEN: u64 = u64::MAX;

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn charge_fixed_window(meter: &Meter, word: &Word, request: u64, at: u64) -> u64 {
    let (Some(meter), Some(word)) = (checked(meter), checked(word)) else { return 0 };
    let WindowRequest { tokens, is_refund } = bytemuck::cast(request);
    if is_refund != 0 {
        FixedWindow(meter).refund(word, tokens, Moment(at));
        return TAKEN;
    }
    FixedWindow(meter).take(word, tokens, Moment(at)).err().map_or(TAKEN, |Wait(wait)| wait)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn charge_sliding_window(
    meter: &Meter,
    id: u64,
    unit: u32,
    request: u64,
    at: u64,
) -> u64 {
    let unit = if unit == Unit::Bytes as u32 { Unit::Bytes } else { Unit::Packets };
    let (Some(meter), Some(cells)) = (checked(meter), records::cells(RecordId(id), unit)) else {
        return 0;
    };
    let WindowRequest { tokens, is_refund } = bytemuck::cast(request);
    if is_refund != 0 {
        SlidingWindow(meter).refund(cells, tokens, Moment(at));
        return TAKEN;
    }
    SlidingWindow(meter).take(cells, tokens, Moment(at)).err().map_or(TAKEN, |Wait(wait)| wait)
}
