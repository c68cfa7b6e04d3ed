//! Chooses the limits to leave out when the filter has no room for all that commands have set.
//!
//! Each of them fitted when it was set. But the configuration can grow afterwards, and the hosts
//! of a fleet differ. That must not prevent a start or a reload.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use itertools::Itertools;
use ratelimit_dataplane::compile::{NoRoom, Room};
use ratelimit_policy::{
    clock::Moment,
    model::Origin,
    resolve::{Inputs, SettingLayer, TargetResolver},
    store::{Changes, Target},
};

type LimitId = (Origin, Target);

pub struct Overflow {
    /// The fleet's changes and this host's, without the limits in `left_out`.
    pub fleet: Changes,
    pub local: Changes,
    left_out: BTreeMap<LimitId, NoRoom>,
}

impl Overflow {
    /// Keeps the limits of rules before those of sources, local ones before the fleet's, and older
    /// ones before newer. Fails if the configuration alone is too large.
    pub fn find(all: Inputs, now: Moment) -> Result<Self> {
        let (of_rules, of_sources): (Vec<_>, Vec<_>) =
            settings(all, now).partition(|it| it.target.source().is_none());
        let none = Changes::default();
        let policy = Inputs { fleet: &none, local: &none, ..all }.policy(now);
        let resolver = TargetResolver::new(all.config, &policy.rules);
        let mut room = Room::of(&policy, [].into_iter())?;
        let mut left_out = admit(&of_rules, &mut room, |room, target, _, new| {
            resolver.rule(target, new).map_or(Ok(()), |(at, rule)| room.replace_rule(at, rule))
        });

        // The rules are settled now, and with them what overrides inherit.
        let [fleet, local] =
            only(all, now, |id| id.1.source().is_none() && !left_out.contains_key(id));
        let policy = Inputs { fleet: &fleet, local: &local, ..all }.policy(now);
        let resolver = TargetResolver::new(all.config, &policy.rules);
        let sources = of_sources.iter().filter_map(|it| Some(it.target.source()?.net()));
        let mut room = Room::of(&policy, sources)?;
        left_out.extend(admit(&of_sources, &mut room, |room, target, old, new| {
            let [old, new] = [old, new].map(|settings| resolver.overrides(target, settings));
            room.replace_overrides(&old, &new)
        }));
        Ok(Self::without(all, left_out, now))
    }

    /// Reuses this result for the new inputs `all`, without a search. `needed` is put back in.
    pub fn carry_over(&self, all: Inputs, needed: Option<&LimitId>, now: Moment) -> Self {
        let mut left_out = self.left_out.clone();
        needed.map(|limit| left_out.remove(limit));
        Self::without(all, left_out, now)
    }

    /// One line for each limit that is left out and has not expired.
    pub fn describe(&self, all: Inputs, now: Moment) -> Vec<String> {
        let limits = settings(all, now).map(|it| (it.origin, it.target.clone())).dedup();
        let line = |id: LimitId| {
            let cause = self.left_out.get(&id)?;
            Some(format!("the limit set for {} ({}): {cause}", id.1, id.0))
        };
        limits.filter_map(line).collect()
    }

    fn without(all: Inputs, left_out: BTreeMap<LimitId, NoRoom>, now: Moment) -> Self {
        let [fleet, local] = only(all, now, |id| !left_out.contains_key(id));
        Self { fleet, local, left_out }
    }
}

/// Tries each limit in turn, and returns those that do not fit. `replace` gets the settings of the
/// limit's target without it and with it.
fn admit(
    settings: &[SettingLayer],
    room: &mut Room,
    replace: impl Fn(&mut Room, &Target, &[SettingLayer], &[SettingLayer]) -> Result<(), NoRoom>,
) -> BTreeMap<LimitId, NoRoom> {
    let mut waiting =
        settings.chunk_by(|a, b| (a.origin, a.target) == (b.origin, b.target)).collect_vec();
    let mut admitted: HashMap<&Target, Vec<SettingLayer>> = HashMap::new();
    loop {
        let (mut left_out, mut may_fit_now) = (BTreeMap::new(), false);
        waiting.retain(|limit| {
            let SettingLayer { origin, target, .. } = limit[0];
            let old = admitted.entry(target).or_default();
            let new = old.iter().chain(*limit).copied().sorted_by_key(|it| it.origin).collect_vec();
            let result = replace(room, target, old, &new);
            match result {
                Ok(()) => *old = new,
                Err(cause) => _ = left_out.insert((origin, target.clone()), cause),
            }
            may_fit_now |= result.is_ok() && !left_out.is_empty();
            result.is_err()
        });
        // A limit that replaces another can make room for one that was tried before it.
        if !may_fit_now {
            return left_out;
        }
    }
}

/// The local ones first.
fn settings(all: Inputs<'_>, now: Moment) -> impl Iterator<Item = SettingLayer<'_>> {
    [(Origin::CommandLine, all.local), (Origin::Fleet, all.fleet)].into_iter().flat_map(
        move |(origin, changes)| {
            (changes.settings(now)).map(move |(target, setting, until)| SettingLayer {
                target,
                setting,
                until,
                origin,
            })
        },
    )
}

/// Returns the fleet's changes and the local ones.
fn only(all: Inputs, now: Moment, keep: impl Fn(&LimitId) -> bool) -> [Changes; 2] {
    [(Origin::Fleet, all.fleet), (Origin::CommandLine, all.local)].map(|(origin, changes)| {
        let kept = changes.settings(now).filter(|it| keep(&(origin, it.0.clone())));
        let entries = changes.entries(now).map(|(key, until)| (key.clone(), until));
        Changes::of(&kept.collect_vec(), entries)
    })
}

#[cfg(test)]
mod tests;
