//! Converts the fleet's records into changes to the policy, and back.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use itertools::{EitherOrBoth, Itertools};
use ratelimit_policy::{
    clock::Moment,
    model::{Access, EntryKey},
    store::{Changes, Target},
    value::Source,
};

use super::{
    record::{Body, Edit, FleetKey, FleetRecord, RecordVersion, SharedBan},
    replica::Replica,
};

/// A snapshot of the fleet's limits, entries and bans.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The limits, allows and denies, as `--fleet` commands edit them.
    pub all: Arc<Changes>,
    /// `all` without `covering_server`. It stays the same `Arc` while only bans change.
    pub usable: Arc<Changes>,
    /// Denies that cover the server. A host that enforced one would never hear of its removal.
    covering_server: Vec<(EntryKey, Moment)>,
    /// Includes the bans that were lifted.
    bans: BTreeMap<Source, FleetRecord>,
    server_addresses: Vec<IpAddr>,
}

#[derive(Debug, Default, PartialEq)]
pub struct BanChanges {
    pub imposed: Vec<(IpNet, Moment)>,
    pub lifted: Vec<IpNet>,
}

impl View {
    pub(super) fn of(replica: &Replica, now: Moment) -> Self {
        let mut view = Self::default().with_bans_of(replica);
        let (mut entries, mut settings) = (Vec::new(), Vec::new());
        let mut last_set: BTreeMap<&Target, RecordVersion> = BTreeMap::new();
        for (key, record) in replica.records.iter().filter(|(_, it)| it.is_in_force(now)) {
            match (key, &record.body) {
                (FleetKey::Entry(key), _) => entries.push((key.clone(), record.until)),
                (
                    FleetKey::Limit(target) | FleetKey::TemporaryLimit(target),
                    Body::Limit(setting),
                ) => {
                    let version = last_set.entry(target).or_default();
                    *version = record.version.max(*version);
                    settings.push((target, **setting, record.until));
                }
                _ => {}
            }
        }
        settings.sort_by_key(|&(target, ..)| (last_set[target], target));
        let covers_server = |(key, _): &(EntryKey, Moment)| {
            key.access == Access::Deny && view.objection(key.source).is_some()
        };
        let covering_server: Vec<_> =
            entries.iter().filter(|it| covers_server(it)).cloned().collect();
        let usable = (!covering_server.is_empty()).then(|| {
            Changes::of(&settings, entries.iter().filter(|it| !covers_server(it)).cloned())
        });
        view.all = Arc::new(Changes::of(&settings, entries));
        view.usable = usable.map_or_else(|| view.all.clone(), Arc::new);
        Self { covering_server, ..view }
    }

    pub(super) fn with_bans_of(&self, replica: &Replica) -> Self {
        let bans = replica.records.iter().map_while(|(key, record)| match key {
            FleetKey::Ban(source) => Some((*source, record.clone())),
            _ => None,
        });
        Self {
            all: self.all.clone(),
            usable: self.usable.clone(),
            covering_server: self.covering_server.clone(),
            bans: bans.collect(),
            server_addresses: replica.sync.server_addresses.clone(),
        }
    }

    /// The reason why `source` must not be dropped, if there is one.
    pub fn objection(&self, source: Source) -> Option<String> {
        let server = self.server_addresses.iter().find(|address| source.contains(**address))?;
        Some(format!("it covers the fleet's server {server}"))
    }

    /// What is left out of `usable`, with the reason.
    pub fn ignored(&self, now: Moment) -> impl Iterator<Item = String> {
        (self.covering_server.iter().filter(move |(_, until)| now < *until))
            .filter_map(|(key, _)| Some(format!("{key} (fleet): {}", self.objection(key.source)?)))
    }

    /// The ban of exactly `source`.
    pub fn ban(&self, source: Source, now: Moment) -> Option<&SharedBan> {
        match self.bans.get(&source)? {
            FleetRecord { body: Body::Ban(ban), until, .. } if now < *until => Some(ban),
            _ => None,
        }
    }

    pub fn banned(&self, now: Moment) -> impl Iterator<Item = Source> {
        self.bans.iter().filter(move |(_, it)| it.is_in_force(now)).map(|(source, _)| *source)
    }

    /// The bans to add to and remove from a kernel that has those of `earlier`.
    pub fn bans_since(&self, earlier: &Self, now: Moment) -> BanChanges {
        let mut changes = BanChanges::default();
        for pair in earlier.bans.iter().merge_join_by(&self.bans, |a, b| a.0.cmp(b.0)) {
            match pair.left_and_right() {
                (Some((_, old)), Some((_, new))) if old.version == new.version => {}
                (_, Some((source, new))) if new.is_in_force(now) => {
                    changes.imposed.push((source.net(), new.until));
                }
                (_, Some((source, FleetRecord { body: Body::Removed, .. }))) => {
                    changes.lifted.push(source.net());
                }
                (Some((source, old)), None) if old.is_in_force(now) => {
                    changes.lifted.push(source.net());
                }
                _ => {}
            }
        }
        changes
    }

    /// The `earlier` view at a start. It has no bans, so that all are imposed. It keeps the lifted
    /// ones, so that they are not lifted again: the source may have been banned anew since.
    pub fn without_bans(&self) -> Self {
        let mut view = self.clone();
        view.bans.retain(|_, record| record.body == Body::Removed);
        view
    }
}

/// The edits that turn `before` into `after` and lift the bans of `lifted`.
pub fn edits(before: &Changes, after: &Changes, lifted: &[Source], now: Moment) -> Vec<Edit> {
    let removal = |key| Edit { key, until: now, body: Body::Removed };
    // Of two overrides with the same prefix the later wins, so setting one again is a change.
    let last = |changes: &Changes| changes.settings(now).last().map(|it| it.0.clone());
    let moved = last(after).filter(|target| Some(target) != last(before).as_ref());
    let is_moved = |key: &FleetKey| match key {
        FleetKey::Limit(target) | FleetKey::TemporaryLimit(target) => {
            Some(target) == moved.as_ref()
        }
        _ => false,
    };
    let pairs = records(before, now).merge_join_by(records(after, now), |a, b| a.key.cmp(&b.key));
    let changed = pairs.filter_map(|pair| match pair {
        EitherOrBoth::Left(old) => Some(removal(old.key)),
        EitherOrBoth::Right(new) => Some(new),
        EitherOrBoth::Both(old, new) => (old != new || is_moved(&new.key)).then_some(new),
    });
    changed.chain(lifted.iter().map(|source| removal(FleetKey::Ban(*source)))).collect()
}

/// In the order of their keys.
fn records(changes: &Changes, now: Moment) -> impl Iterator<Item = Edit> {
    let settings = changes.settings(now).map(|(target, setting, until)| {
        let kind = if until == Moment::NEVER { FleetKey::Limit } else { FleetKey::TemporaryLimit };
        Edit { key: kind(target.clone()), until, body: Body::Limit(setting.into()) }
    });
    let entries = (changes.entries(now)).map(|(key, until)| Edit {
        key: FleetKey::Entry(key.clone()),
        until,
        body: Body::Entry,
    });
    settings.sorted_by(|a, b| a.key.cmp(&b.key)).chain(entries)
}
