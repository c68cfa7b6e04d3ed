//! This host's copy of the fleet's records.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
};

use ratelimit_policy::clock::Moment;
use serde::{Deserialize, Serialize};

use super::record::{FleetKey, FleetRecord, Timing};

/// A routine comparison leaves out the records that the server may expire while it runs.
const EXPIRY_MARGIN_MILLIS: u64 = 60_000;

#[derive(Debug, Default)]
pub struct Replica {
    pub records: BTreeMap<FleetKey, FleetRecord>,
    pub sync: SyncState,
    /// The records that the server has not sent yet in the comparison under way.
    unconfirmed: BTreeSet<FleetKey>,
    changed: Changed,
}

/// What a host stores besides the records. Times are milliseconds on the server's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncState {
    /// Tells this host from others of the same name.
    pub host_id: u64,
    pub server_addresses: Vec<IpAddr>,
    pub caught_up_at: u64,
    /// The server has forgotten the removals before this time.
    pub horizon: u64,
}

/// Which parts of the replica have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Changed {
    pub policy: bool,
    pub bans: bool,
    pub sync: bool,
}

impl Replica {
    pub fn new(records: BTreeMap<FleetKey, FleetRecord>, sync: SyncState) -> Self {
        Self { records, sync, ..Self::default() }
    }

    /// Call before reading the whole log of a server that may have lost data.
    pub fn start_comparison(&mut self) {
        self.unconfirmed = self.records.keys().cloned().collect();
    }

    /// Call before reading the whole log of a server that shows no sign of a loss. What has expired
    /// on its clock must not be restored, even if this host's clock is behind, as after a suspend.
    pub fn start_routine_comparison(&mut self, Timing { server_millis, here }: Timing) {
        self.forget_expired(here);
        let soon = server_millis + EXPIRY_MARGIN_MILLIS;
        let expected = (self.records.iter())
            .filter(|(_, record)| record.kept_on_server.is_none_or(|kept| soon < kept.get()));
        self.unconfirmed = expected.map(|(key, _)| key.clone()).collect();
    }

    /// Takes a record from the server, unless this host has a higher version.
    pub fn merge(&mut self, key: FleetKey, record: FleetRecord) {
        let held = self.records.get_mut(&key);
        if held.as_ref().is_some_and(|held| held.version > record.version) {
            return;
        }
        self.unconfirmed.remove(&key);
        match held {
            Some(held) if held.version == record.version && held.body == record.body => {
                held.kept_on_server = record.kept_on_server;
            }
            _ => {
                self.note_change(&key);
                self.records.insert(key, record);
            }
        }
    }

    /// Call after merging the end of the log. Returns the keys of the records that the server has
    /// lost, and does so again until [`Replica::restored`] is called.
    pub fn caught_up(&mut self, server_millis: u64, horizon: u64, now: Moment) -> Vec<FleetKey> {
        // If the server has forgotten removals that this host never saw, a record that the server
        // lacks may have been removed rather than lost.
        let offline_too_long = self.sync.caught_up_at < horizon;
        for key in mem::take(&mut self.unconfirmed) {
            if !offline_too_long && self.records.get(&key).is_some_and(|it| now < it.kept_until) {
                self.unconfirmed.insert(key);
            } else {
                self.records.remove(&key);
                self.note_change(&key);
            }
        }
        self.changed.sync |= self.sync.horizon != horizon;
        (self.sync.caught_up_at, self.sync.horizon) = (server_millis.max(horizon), horizon);
        self.unconfirmed.iter().cloned().collect()
    }

    /// Call after the server has been given what it lacked.
    pub fn restored(&mut self) {
        self.unconfirmed.clear();
    }

    pub fn set_server_addresses(&mut self, addresses: &[IpAddr]) {
        if self.sync.server_addresses != addresses {
            self.sync.server_addresses = addresses.to_vec();
            self.changed = Changed { policy: true, bans: true, sync: true };
        }
    }

    pub fn forget_expired(&mut self, now: Moment) {
        self.records.retain(|_, record| now < record.kept_until);
    }

    /// What has changed since the last call.
    pub fn take_changed(&mut self) -> Changed {
        mem::take(&mut self.changed)
    }

    fn note_change(&mut self, key: &FleetKey) {
        match key {
            FleetKey::Ban(_) => self.changed.bans = true,
            _ => self.changed.policy = true,
        }
    }
}
