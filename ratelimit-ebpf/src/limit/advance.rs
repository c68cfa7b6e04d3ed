//! After a packet has passed, settles the source's next ones in advance, so that they need not
//! come to its record. What returns a number returns the tokens that it has taken for that.

use core::intrinsics::likely;

use ratelimit_common::{
    meter::{Bucket, Instalments, Meter, Wait},
    outcome::Reason,
    state::{Record, Tier},
    time::{Moment, SECOND},
};

use super::hold;
use crate::{cache::fill::Hold, case::Case, clock::tick_nanos};

/// Instalments are lost if their source moves to another CPU. So they are only for a source that
/// has had this many drops since its last visit,
const FLOODING: u16 = 4;
/// and only on a CPU to which such sources come for a token more often than this.
const BUSY_NANOS: u32 = (SECOND / 30_000) as u32;

/// Takes tokens for the packets to come, once the cache has an entry that can keep them.
#[inline(always)]
pub fn prepay(case: &mut Case, meter: &Meter, record: &Record) -> u16 {
    if case.is_settled == 0 {
        case.leave(Hold::passes(0));
        return 0;
    }
    let prepaid = Bucket(meter).take_batch(&record.buckets.first, case.clock.now);
    if prepaid != 0 {
        case.leave(Hold::passes(prepaid));
    }
    prepaid
}

/// For a source that is over its limit. `sole` tells that it has no other than `meter`.
#[inline(always)]
pub fn hold_if_spent(case: &mut Case, meter: &Meter, record: &Record, sole: bool) -> u16 {
    let (bucket, seen) = (Bucket(meter), record.buckets.first.get());
    let wait = if meter.is_bucket() { bucket.wait(seen, case.clock.now) } else { 0 };
    if wait == 0 {
        return 0;
    }
    hold(case, Reason::Rate, meter, Wait(wait));
    record.starts_being_limited(case.clock.now);

    let lasting = case.tier() == Tier::Established && case.terms_until == Moment::NEVER;
    if !(sole && lasting) || meter.instalments.left() == 0 || case.drops_in_hold < FLOODING {
        return 0;
    }
    case.clock.renewals += 1;
    if likely(case.clock.renewals <= tick_nanos() / BUSY_NANOS) {
        return 0;
    }
    let Some(after) = bucket.take_instalments(&record.buckets.first, seen) else { return 0 };
    record.buckets.second.set(after ^ signature(case));
    (case.hold.instalments, case.hold.overrun) = (meter.instalments, Instalments::MARGIN_TICKS);
    meter.instalments.left()
}

/// Gives back what the cache's entry has not used.
#[inline(always)]
pub fn refund(case: &Case, meter: &Meter, record: &Record, unused: u16) {
    let (bucket, buckets) = (Bucket(meter), &record.buckets);
    if case.was_dropped != 0 {
        bucket.refund_instalments(&buckets.first, buckets.second.get() ^ signature(case), unused);
    } else if meter.has_batches() {
        bucket.refund(&buckets.first, unused.into());
    }
}

/// Makes a receipt worthless to any other entry.
#[inline(always)]
fn signature(case: &Case) -> u64 {
    case.slot.tag ^ u64::from(case.slot.set)
}
