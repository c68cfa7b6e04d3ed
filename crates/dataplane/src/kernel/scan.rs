//! Every source's totals at one time. There can be millions, so a row is small, and only those
//! that are shown get their names.

use std::sync::Arc;

use ipnet::IpNet;
use ratelimit_common::{
    address::Family,
    outcome::{Reason, Verdict},
    state::{Record, SourceKey},
};

use super::rule_slots::RuleNames;

pub struct Scan {
    pub rows: Vec<ScanRow>,
    pub(super) names: RuleNames,
}

/// One source in one rule.
#[derive(Clone, Copy)]
pub struct ScanRow {
    pub(super) key: SourceKey,
    pub passed: u64,
    pub dropped: u64,
    reason: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceRow {
    pub source: IpNet,
    /// `None` for a denied or banned source.
    pub rule: Option<Arc<str>>,
    pub passed: u64,
    /// With what a dry run would have dropped.
    pub dropped: u64,
    /// Of the last drop.
    pub reason: Option<Reason>,
}

impl Scan {
    pub fn describe(&self, row: &ScanRow) -> SourceRow {
        let &ScanRow { key, passed, dropped, reason } = row;
        let rule = self.names.of(key.rule()).cloned();
        SourceRow { source: row.source(), rule, passed, dropped, reason }
    }

    /// Each row is a source, a rule whose name is one letter, and its drops and passes.
    #[cfg(test)]
    pub fn of(rows: &[(&str, &str, u64, u64)]) -> Self {
        let id = |rule: &str| ratelimit_common::policy::RuleId(rule.as_bytes()[0].into());
        let row = |&(source, rule, dropped, passed): &(&str, &str, u64, u64)| {
            let source: IpNet = source.parse().unwrap();
            let (family, address) = (Family::of(source.addr()), source.addr().into());
            let key = SourceKey::new(id(rule), family, address, source.prefix_len());
            ScanRow { key, passed, dropped, reason: None }
        };
        let names = rows.iter().map(|&(_, rule, ..)| (id(rule), rule)).collect();
        Self { rows: rows.iter().map(row).collect(), names }
    }
}

impl ScanRow {
    pub(super) fn new(key: SourceKey, sent: Sent) -> Self {
        Self { key, passed: sent.passed(), dropped: sent.dropped, reason: sent.last_drop.reason() }
    }

    pub(super) fn add(&mut self, later: Sent) {
        self.passed = self.passed.saturating_add_signed(later.passed);
        self.dropped += later.dropped;
        self.reason = later.last_drop.reason().or(self.reason);
    }

    pub fn source(&self) -> IpNet {
        network(&self.key)
    }

    /// Tells the rows apart, is the same in every scan, and keeps each network together.
    pub fn order(&self) -> impl Ord + use<> {
        let key = self.key;
        (key.family().index(), key.address(), key.prefix(), key.rule().0)
    }

    /// The row under the name of its /24 or /48, unless it is wider itself.
    pub fn widened(self) -> Self {
        let (key, family) = (self.key, self.key.family());
        let prefix = key.prefix().min(if family == Family::IPV4 { 24 } else { 48 });
        Self { key: SourceKey::new(key.rule(), family, key.address(), prefix), ..self }
    }

    pub fn shares_network_with(&self, other: &Self) -> bool {
        self.widened().key.without_rule() == other.widened().key.without_rule()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sent {
    /// Negative for the passes that a record has counted in advance.
    pub passed: i64,
    pub dropped: u64,
    pub last_drop: Verdict,
}

impl Sent {
    pub const NOTHING: Self = Self { passed: 0, dropped: 0, last_drop: Verdict::PASS };

    pub fn passed(&self) -> u64 {
        self.passed.try_into().unwrap_or(0)
    }

    pub fn add(&mut self, later: Self) {
        self.passed += later.passed;
        self.dropped += later.dropped;
        if later.last_drop.drops() {
            self.last_drop = later.last_drop;
        }
    }
}

impl From<&Record> for Sent {
    fn from(record: &Record) -> Self {
        let (passed, dropped) = (record.passed.get() as i64, record.dropped.get());
        Self { passed, dropped, last_drop: record.last_drop.get() }
    }
}

pub(super) fn network(key: &SourceKey) -> IpNet {
    let address = key.address().to_ip(key.family());
    // A key that was read while it changed can have any prefix length.
    IpNet::new(address, key.prefix()).unwrap_or_else(|_| address.into())
}
