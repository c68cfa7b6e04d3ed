//! Gives a record a slot, and evicts another record to make room. The common crate's
//! `state::table` explains the rings and ranks.

use ratelimit_common::{
    opaque::{checked, element, opaque},
    policy::RuleId,
    state::{Rank, Record, Ring, SlotIndex, TableShape, Tier},
};

use crate::{
    context::Context,
    maps::{self, SLOTS, setting},
    records::{self, Limit},
};

/// The slots that are looked at for one record. Each costs a lookup in the hash map.
const CANDIDATES: u64 = 8;
const NO_SLOT: u32 = u32::MAX;

#[inline(always)]
fn shape() -> TableShape {
    let (main, probation) = (setting!(table.main), setting!(table.probation));
    TableShape { main, probation, reserve: setting!(table.reserve) }
}

#[inline(always)]
pub fn tier(record: &Record) -> Tier {
    TableShape { main: setting!(table.main), probation: 0, reserve: 0 }.tier(record.slot.get())
}

/// Puts a record in the place of one whose rank is lower than `below`. Tells whether there was one.
#[inline(always)]
pub fn put(cx: &Context, limit: &Limit, ring: Ring, below: Rank) -> bool {
    below != Rank::FREE && place_record(cx, limit, ring.0, below.0) != 0
}

/// Moves the record to a slot of the ring, or creates it there.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn place_record(cx: &Context, limit: &Limit, ring: u32, below: u32) -> u32 {
    place(cx, limit, Ring(ring), Rank(below)).is_some().into()
}

#[inline(always)]
fn place(cx: &Context, limit: &Limit, ring: Ring, below: Rank) -> Option<()> {
    let (cx, limit, state) = (checked(cx)?, checked(limit)?, maps::state()?);
    let (mut lowest, mut index) = (below, NO_SLOT);
    for _ in 0..opaque(CANDIDATES) {
        let candidate = shape().slot(ring, element(&state.hands, ring.0).add(1)).0;
        let rank = Rank(rank_in_slot(cx, candidate, limit.key.rule().0));
        if rank < lowest {
            (lowest, index) = (rank, candidate);
            // Evicting such a record changes no verdict.
            if rank <= Rank::TWO_PACKETS {
                break;
            }
        }
    }
    let slot = SLOTS.get(index).filter(|slot| slot.lock())?;
    evict_from_slot(index);
    let (index, now) = (SlotIndex(index), cx.clock.coarse());
    let records_in = |index| element(&state.records, shape().tier(index) as u32);
    if let Some(record) = records::insert(limit.id) {
        record.slot.set(index);
        for moment in [&record.first_seen, &record.last_seen, &record.full_at] {
            moment.set(now);
        }
        records_in(index).add(1);
        state.rule(limit.key.rule().slot()).records.add(1);
    } else if ring == Ring::MAIN
        && let Some(record) = records::find(limit.id).filter(|record| tier(record) != Tier::Main)
    {
        records_in(record.slot.get()).subtract(1);
        record.slot.set(index);
        records_in(index).add(1);
    }
    slot.set_and_unlock(&limit.key);
    Some(())
}

/// Returns a [`Rank`], as a new source of the rule `claimant` sees it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn rank_in_slot(cx: &Context, index: u32, claimant: u32) -> u32 {
    rank(cx, index, RuleId(claimant)).unwrap_or(Rank::FREE).0
}

#[inline(always)]
fn rank(cx: &Context, index: u32, claimant: RuleId) -> Option<Rank> {
    let (cx, key) = (checked(cx)?, SLOTS.get(index)?.key()?);
    let owner = key.rule();
    let record = records::find(records::id(&key)).filter(|record| record.slot.get().0 == index)?;
    let rule = Some(cx.bank()?.rule_in(owner.slot())).filter(|rule| rule.id == owner)?;
    let rank = Rank::of(record, cx.clock.now(), rule.longest_refill_time);
    // One rule's flood must not make another rule forget tokens. But neither may a flood at one
    // rule keep the whole table.
    let is_crowded = maps::state()?.rule(owner.slot()).records.get() > (shape().slots() / 8).into();
    Some(if rank.owes_tokens() && owner != claimant && !is_crowded {
        Rank::PROTECTED
    } else {
        rank
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn evict_from_slot(index: u32) -> u32 {
    evict(SlotIndex(index)).is_some().into()
}

#[inline(always)]
fn evict(index: SlotIndex) -> Option<()> {
    let key = SLOTS.get(index.0)?.key()?;
    let (id, rule, state) = (records::id(&key), key.rule(), maps::state()?);
    if records::find(id)?.slot.get() == index && records::remove(id) {
        element(&state.records, shape().tier(index) as u32).subtract(1);
        state.rule(rule.slot()).records.subtract(1);
    }
    Some(())
}
