//! The meaning of ipset's `nomatch`.

use std::collections::BTreeMap;

use crate::model::{AddressRange, AddressSet};

/// One set of `ipset save`. Its most specific entry decides about an address.
#[derive(Default)]
pub struct Set {
    /// Members and exceptions, by their size.
    levels: BTreeMap<u32, (AddressSet, AddressSet)>,
}

impl Set {
    pub fn add(&mut self, range: AddressRange, nomatch: bool) {
        let (members, exceptions) = self.levels.entry(range.magnitude()).or_default();
        if nomatch { exceptions } else { members }.push(range);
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
