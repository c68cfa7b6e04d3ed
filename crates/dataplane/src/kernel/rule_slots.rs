//! Which rule holds which slot. Rules are told apart by name, so one that moves in the file, or
//! is found by the next daemon, keeps its buckets and counters.

use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::MapData;
use bytemuck::Zeroable;
use foldhash::{HashMap, HashSet};
use ratelimit_common::policy::{Bank, RuleId, RuleName, RuleSlot};
use ratelimit_policy::model::Policy;

use super::mapped::Mapped;

pub struct RuleSlots {
    names: Mapped<RuleName>,
}

/// The names of the rules in force.
#[derive(Clone, Default)]
pub struct RuleNames(Arc<HashMap<RuleSlot, (RuleId, Arc<str>)>>);

impl RuleSlots {
    pub fn new(map: &MapData) -> Result<Self> {
        Ok(Self { names: Mapped::new(map)? })
    }

    /// An id for each rule. New rules get slots that `in_use` does not have. Changes nothing.
    pub fn plan(&self, policy: &Policy, in_use: &Bank) -> Result<Vec<RuleId>> {
        let slots = || (RuleSlot::FIRST_FREE..RuleSlot::COUNT).map(RuleSlot);
        let by_name: HashMap<_, _> =
            slots().map(|slot| self.holder(slot)).map(|it| (it.name, it.id)).collect();
        let kept: Vec<_> =
            policy.rules.iter().map(|rule| by_name.get(&padded(&rule.name)).copied()).collect();
        let busy = kept.iter().flatten().chain(in_use.rules.iter().map(|rule| &rule.id));
        let busy: HashSet<_> = busy.map(|id| id.slot()).collect();
        let mut free: Vec<_> = slots().filter(|slot| !busy.contains(slot)).collect();
        // Least used first, so that a rule that is taken out and put back is still there.
        free.sort_by_key(|&slot| self.holder(slot).id.0);
        let mut fresh = free.into_iter().map(|slot| self.holder(slot).id.successor(slot));
        kept.into_iter().map(|id| id.or_else(|| fresh.next()).context("too many rules")).collect()
    }

    pub fn is_taken_by(&self, id: RuleId) -> bool {
        self.holder(id.slot()).id == id
    }

    pub fn was_ever_given(&self, slot: RuleSlot) -> bool {
        self.holder(slot).id != RuleId::NONE
    }

    /// Of the rule whose packets the slot has counted, whether or not that is in force.
    pub fn last_name(&self, slot: RuleSlot) -> Option<&str> {
        match slot {
            RuleSlot::NONE => None,
            RuleSlot::RETIRED => Some("(removed)"),
            _ => Some(str::from_utf8(&self.holder(slot).name).ok()?.trim_end_matches('\0')),
        }
    }

    pub fn give(&mut self, id: RuleId, name: &str) {
        let holder = RuleName { name: padded(name), id, ..RuleName::zeroed() };
        self.names.write(|names| &names[usize::from(id.slot().0)], &holder);
    }

    fn holder(&self, slot: RuleSlot) -> &RuleName {
        &self.names[usize::from(slot.0)]
    }
}

fn padded(name: &str) -> [u8; 64] {
    std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0))
}

impl RuleNames {
    pub fn new(policy: &Policy, ids: &[RuleId]) -> Self {
        ids.iter().copied().zip(policy.rules.iter().map(|rule| rule.name.as_str())).collect()
    }

    pub fn of(&self, id: RuleId) -> Option<&Arc<str>> {
        self.0.get(&id.slot()).filter(|(holder, _)| *holder == id).map(|(_, name)| name)
    }

    pub fn in_slot(&self, slot: RuleSlot) -> Option<&str> {
        self.0.get(&slot).map(|(_, name)| &**name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (RuleId, &str)> {
        self.0.values().map(|(id, name)| (*id, &**name))
    }
}

impl<'a> FromIterator<(RuleId, &'a str)> for RuleNames {
    fn from_iter<I: IntoIterator<Item = (RuleId, &'a str)>>(rules: I) -> Self {
        Self(Arc::new(rules.into_iter().map(|(id, name)| (id.slot(), (id, name.into()))).collect()))
    }
}
