//! This host's copy of the fleet's records.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
};

use ratelimit_policy::clock::Moment;
use serde::{Deserialize, Serialize};

use super::record::{Key, Record};

#[derive(Debug, Default)]
pub struct Replica {
    pub records: BTreeMap<Key, Record>,
    pub facts: Facts,
    /// Records that the server has not shown since it was last read from the start.
    unconfirmed: BTreeSet<Key>,
    news: News,
}

/// What a host remembers besides the records. Times are milliseconds on the server's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// Tells this host from others of the same name.
    pub host_id: u64,
    pub server_addresses: Vec<IpAddr>,
    pub caught_up_at: u64,
    /// The server no longer tells of removals before this time.
    pub horizon: u64,
}

/// What has changed since it was last asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct News {
    pub policy: bool,
    pub bans: bool,
    pub facts: bool,
}

impl Replica {
    pub fn new(records: BTreeMap<Key, Record>, facts: Facts) -> Self {
        Self { records, facts, ..Self::default() }
    }

    /// Call before reading the server from the start.
    pub fn doubt_all(&mut self) {
        self.unconfirmed = self.records.keys().cloned().collect();
    }

    pub fn merge(&mut self, key: Key, record: Record) {
        let held = self.records.get(&key).map(|held| held.version);
        if held <= Some(record.version) {
            self.unconfirmed.remove(&key);
        }
        if held < Some(record.version) {
            self.note_change(&key);
            self.records.insert(key, record);
        }
    }

    /// Call once all that the server has is merged. Returns the keys of the records that it has
    /// lost, which stay in doubt until it shows them again.
    pub fn caught_up(&mut self, server_millis: u64, horizon: u64, now: Moment) -> Vec<Key> {
        // What the server lacks may have been removed while this host was away.
        let away_too_long = self.facts.caught_up_at < horizon;
        for key in mem::take(&mut self.unconfirmed) {
            if !away_too_long && self.records.get(&key).is_some_and(|it| now < it.kept_until) {
                self.unconfirmed.insert(key);
            } else {
                self.records.remove(&key);
                self.note_change(&key);
            }
        }
        self.news.facts |= self.facts.horizon != horizon;
        (self.facts.caught_up_at, self.facts.horizon) = (server_millis.max(horizon), horizon);
        self.unconfirmed.iter().cloned().collect()
    }

    /// The server has been given what it lacked.
    pub fn restored(&mut self) {
        self.unconfirmed.clear();
    }

    pub fn server_is_at(&mut self, addresses: &[IpAddr]) {
        if self.facts.server_addresses != addresses {
            self.facts.server_addresses = addresses.to_vec();
            self.news = News { policy: true, bans: true, facts: true };
        }
    }

    pub fn forget_ended(&mut self, now: Moment) {
        self.records.retain(|_, record| now < record.kept_until);
    }

    pub fn take_news(&mut self) -> News {
        mem::take(&mut self.news)
    }

    fn note_change(&mut self, key: &Key) {
        match key {
            Key::Ban(_) => self.news.bans = true,
            _ => self.news.policy = true,
        }
    }
}
