//! Tells when the host has finished configuring an interface.
//!
//! A native XDP program makes a bond refuse members that have no native XDP, and makes many
//! drivers refuse a jumbo MTU. A generic one is in nobody's way. So a card or bond that is still
//! being configured gets the filter in generic mode at first.

use std::time::{Duration, Instant};

use crate::host::{Interface, Interfaces};

/// How long an interface with a carrier and an address must stay unchanged.
const QUIET: Duration = Duration::from_secs(10);
/// The same without an address. DHCP may still bring one, and an MTU with it.
const QUIET_WITHOUT_ADDRESS: Duration = Duration::from_secs(60);

/// Whether a native attach can get in the way of configuring `interface`.
pub fn is_at_risk(interface: &Interface) -> bool {
    interface.is_card() || interface.is_a(&["bond"])
}

/// An interface's configuration, and since when it has been like that.
pub struct Setup {
    settings: Settings,
    since: Instant,
}

#[derive(PartialEq)]
struct Settings {
    has_carrier: bool,
    mtu: u32,
    members: usize,
    /// The addresses of a card may be on its bond, bridge or VLANs.
    addresses: usize,
}

impl Setup {
    pub fn of(interface: &Interface, all: &Interfaces) -> Self {
        let settings = Settings {
            has_carrier: interface.has_carrier,
            mtu: interface.mtu,
            members: all.iter().filter(|it| it.controller == Some(interface.index)).count(),
            addresses: all.stack_on(interface).iter().map(|it| it.addresses.len()).sum(),
        };
        Self { settings, since: Instant::now() }
    }

    pub fn update(&mut self, interface: &Interface, all: &Interfaces) {
        let now = Self::of(interface, all);
        if now.settings != self.settings {
            *self = now;
        }
    }

    /// When it counts as finished, unless it changes before.
    pub fn finished_at(&self) -> Option<Instant> {
        let quiet = if self.settings.addresses > 0 { QUIET } else { QUIET_WITHOUT_ADDRESS };
        self.settings.has_carrier.then(|| self.since + quiet)
    }
}
