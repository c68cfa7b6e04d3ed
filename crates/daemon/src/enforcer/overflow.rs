//! Chooses the limits to leave out when the filter has no room for all that commands have set.
//!
//! Each of them fitted when it was set. But the configuration can grow afterwards, and the hosts
//! of a fleet differ. That must not prevent a start or a reload.

use std::collections::BTreeSet;

use anyhow::{Error, Result};
use itertools::Itertools;
use ratelimit_dataplane::compile;
use ratelimit_policy::{
    clock::Moment,
    model::{Lists, Origin},
    resolve::Inputs,
    store::{Changes, Target},
};

/// Bounds the time that the search takes. What it has not tried by then is left out.
const MAX_COMPILATIONS: usize = 32;

type LimitId = (Origin, Target);

pub struct Overflow {
    /// The fleet's changes and this host's, without the limits in `left_out`.
    pub fleet: Changes,
    pub local: Changes,
    left_out: BTreeSet<LimitId>,
    cause: String,
}

impl Overflow {
    /// Keeps the limits of rules before those of sources, local ones before the fleet's, and older
    /// ones before newer. Fails if the configuration alone is too large.
    pub fn find(all: Inputs, cause: &Error, now: Moment) -> Result<Self> {
        let mut limits: Vec<_> = limits(all, now).collect();
        limits.sort_by_key(|(_, target)| target.source().is_some());
        let compile = |left_out: &BTreeSet<LimitId>| {
            let [fleet, local] = without(all, left_out, now);
            let policy = Inputs { fleet: &fleet, local: &local, ..all }.policy(now);
            compile::check(&policy, &Lists::default())
        };
        let mut left_out: BTreeSet<_> = limits.iter().cloned().collect();
        compile(&left_out)?;

        // A batch that does not fit is tried again in two halves.
        let mut batches = vec![&limits[..]];
        for _ in 0..MAX_COMPILATIONS {
            let Some(batch) = batches.pop() else { break };
            batch.iter().for_each(|limit| _ = left_out.remove(limit));
            if compile(&left_out).is_err() {
                left_out.extend(batch.iter().cloned());
                if let (first @ [_, ..], second) = batch.split_at(batch.len() / 2) {
                    batches.extend([second, first]);
                }
            }
        }
        let [fleet, local] = without(all, &left_out, now);
        Ok(Self { fleet, local, left_out, cause: format!("{cause:#}") })
    }

    /// Reuses this result for the new inputs `all`, without a search. `needed` is put back in.
    pub fn carry_over(&self, all: Inputs, needed: Option<&LimitId>, now: Moment) -> Self {
        let left_out =
            self.left_out.iter().filter(|&limit| Some(limit) != needed).cloned().collect();
        let [fleet, local] = without(all, &left_out, now);
        Self { fleet, local, left_out, cause: self.cause.clone() }
    }

    /// One line for each limit that is left out and has not expired.
    pub fn describe(&self, all: Inputs, now: Moment) -> Vec<String> {
        (limits(all, now).filter(|limit| self.left_out.contains(limit)))
            .map(|(origin, target)| {
                format!("the limit set for {target} ({origin}): {}", self.cause)
            })
            .collect()
    }
}

fn limits(all: Inputs, now: Moment) -> impl Iterator<Item = LimitId> {
    [(Origin::CommandLine, all.local), (Origin::Fleet, all.fleet)]
        .into_iter()
        .flat_map(move |(origin, it)| it.settings(now).map(move |it| (origin, it.0.clone())))
        .dedup()
}

/// Returns the fleet's changes and the local ones.
fn without(all: Inputs, left_out: &BTreeSet<LimitId>, now: Moment) -> [Changes; 2] {
    [(Origin::Fleet, all.fleet), (Origin::CommandLine, all.local)].map(|(origin, changes)| {
        let kept = changes.settings(now).filter(|it| !left_out.contains(&(origin, it.0.clone())));
        let entries = changes.entries(now).map(|(key, until)| (key.clone(), until));
        Changes::of(&kept.collect_vec(), entries)
    })
}
