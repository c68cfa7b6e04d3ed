//! What the address tables say about a packet.

use core::intrinsics::likely;

use ratelimit_common::{
    address::Address,
    policy::{Bank, EntryClass, FamilyTable, Generation, ListClass, RuleSet, TableSlot},
    time::Moment,
};

use crate::{case::Case, maps::Words};

pub enum Listing {
    Allowed,
    Denied,
    Unlisted,
}

/// Also notes the source's overrides in the case, and adds the rules that list it to `from`.
#[inline(always)]
pub fn look_up(case: &mut Case, bank: &Bank, from: &mut RuleSet) -> Listing {
    let (family, now) = (case.packet.family, case.clock.now);
    let mut denied_until = Moment(0);
    if let Some((words, at)) = find(bank.entries_slot, bank.entries.of(family), &case.packet.source)
    {
        let class = EntryClass::read(&words, at);
        if now < class.allowed_until {
            return Listing::Allowed;
        }
        case.overrides = class.overrides;
        denied_until = class.denied_until;
    }
    if let Some((words, at)) = find(bank.lists_slot, bank.listed.of(family), &case.packet.source) {
        let class = ListClass::read(&words, at);
        if class.allowed_by != 0 {
            return Listing::Allowed;
        // Before it has a lease, the host cannot know which entries would cut it off.
        } else if class.denied_by != 0 && !case.packet.service.is_dhcp_answer() {
            return Listing::Denied;
        }
        *from = from.combine(&ListClass::read_rules(&words, at), |a, b| a | b);
    }
    if now < denied_until {
        case.terms_until = denied_until;
        return Listing::Denied;
    }
    Listing::Unlisted
}

/// The rules that the destination allows.
#[inline(always)]
pub fn by_destination(case: &Case, bank: &Bank) -> RuleSet {
    let table = bank.destinations.of(case.packet.family);
    if case.generation.has(Generation::DESTINATIONS)
        && let Some((words, at)) = find(bank.lists_slot, table, &case.packet.destination)
    {
        return bank.without_to.combine(&ListClass::read_rules(&words, at), |a, b| a | b);
    }
    bank.without_to
}

#[inline(always)]
pub fn is_gateway(case: &Case, bank: &Bank) -> bool {
    find(bank.entries_slot, bank.gateways.of(case.packet.family), &case.packet.source).is_some()
}

#[inline(always)]
fn find(slot: TableSlot, table: &FamilyTable, address: &Address) -> Option<(Words, u32)> {
    if likely(table.is_empty()) {
        return None;
    }
    // SAFETY: both pointers are valid for the call.
    let at = unsafe { search_table(slot.0, table, address) };
    if at == 0 { None } else { Some((Words::of(slot)?, at)) }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn search_table(
    slot: u32,
    table: *const FamilyTable,
    address: *const Address,
) -> u32 {
    // SAFETY: the verifier lets only null or whole values in.
    match unsafe { (table.as_ref(), address.as_ref(), Words::of(TableSlot(slot))) } {
        (Some(table), Some(address), Some(words)) => table.find(&words, *address),
        _ => 0,
    }
}
