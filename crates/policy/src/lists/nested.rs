//! Entries with exceptions inside them, as ipset's `nomatch` or nginx's `allow` makes them.

use std::collections::BTreeMap;

use crate::model::{AddressRange, AddressSet};

/// The most specific entry decides about an address. Of two equal ones, the exception does.
#[derive(Default)]
pub struct NestedSet {
    /// Members and exceptions, by their size.
    levels: BTreeMap<u32, (AddressSet, AddressSet)>,
}

impl NestedSet {
    pub fn add(&mut self, range: AddressRange, is_exception: bool) {
        let (members, exceptions) = self.levels.entry(range.magnitude()).or_default();
        if is_exception { exceptions } else { members }.push(range);
    }

    pub fn addresses(self) -> AddressSet {
        let mut result = AddressSet::default();
        for (members, mut exceptions) in self.levels.into_values().rev() {
            members.ranges().for_each(|range| result.push(range));
            if exceptions != AddressSet::default() {
                exceptions.normalize();
                result.normalize();
                result.remove(&exceptions);
            }
        }
        result.normalize();
        result
    }
}
