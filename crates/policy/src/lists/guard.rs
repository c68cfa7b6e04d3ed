//! Keeps a deny list from cutting the host off.

use crate::model::{AddressRange, AddressSet, HostFacts, OwnAddresses};

/// DHCP, neighbour discovery and cloud metadata services send from these.
const NEEDED: [(AddressRange, &str); 4] = [
    (AddressRange::V4(0, 0x00ff_ffff), "unspecified"),
    (AddressRange::V4(0xa9fe_0000, 0xa9fe_ffff), "link-local"),
    (AddressRange::V6(0, 0), "unspecified"),
    (AddressRange::V6(0xfe80 << 112, (0xfec0 << 112) - 1), "link-local"),
];

pub struct Guard(OwnAddresses);

/// Why an entry does not apply as written.
pub struct Objection {
    /// The whole entry is left out. Otherwise [`Guard::trim`] removes the part that must go.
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
        // The check above misses 0.0.0.0/0 and ::/0 while the host has no address, as at boot.
        if range.is_whole_family() {
            return Some(whole("it covers every address".to_owned()));
        }
        let (needed, kind) = NEEDED.iter().find(|(needed, _)| needed.overlaps(range))?;
        let (first, last) = range.ends();
        Some(if needed.ends().0 <= first && last <= needed.ends().1 {
            whole(format!("it is {kind}"))
        } else {
            Objection { whole: false, text: format!("{range} applies without {kind} {needed}") }
        })
    }

    /// Removes the addresses that no deny list may cover.
    pub fn trim(set: &mut AddressSet) {
        set.remove(&NEEDED.iter().map(|(range, _)| *range).collect());
    }
}
