//! Keeps a deny file from cutting the host off.

use crate::model::{AddressRange, AddressSet, HostFacts, OwnAddresses};

/// DHCP, neighbour discovery and cloud metadata services send from these.
const NEEDED: [(AddressRange, &str); 4] = [
    (AddressRange::V4(0, 0x00ff_ffff), "unspecified"),
    (AddressRange::V4(0xa9fe_0000, 0xa9fe_ffff), "link-local"),
    (AddressRange::V6(0, 0), "unspecified"),
    (AddressRange::V6(0xfe80 << 112, (0xfec0 << 112) - 1), "link-local"),
];

pub struct Guard(OwnAddresses);

pub struct Objection {
    /// Otherwise [`Guard::trim`] takes out the part that must go.
    pub whole: bool,
    pub text: String,
}

impl Guard {
    pub fn new(host: &HostFacts) -> Self {
        Self(OwnAddresses::of(host))
    }

    pub fn objection(&self, range: AddressRange) -> Option<Objection> {
        let whole = |why| Objection { whole: true, text: format!("{range} left out: {why}") };
        if let Some(why) = self.0.objection(range) {
            return Some(whole(why));
        }
        let (needed, kind) = NEEDED.iter().find(|(needed, _)| needed.overlaps(range))?;
        let (first, last) = range.ends();
        Some(if needed.ends().0 <= first && last <= needed.ends().1 {
            whole(format!("it is {kind}"))
        } else {
            Objection { whole: false, text: format!("{range} applies without {kind} {needed}") }
        })
    }

    pub fn trim(set: &mut AddressSet) {
        set.remove(&NEEDED.iter().map(|(range, _)| *range).collect());
    }
}
