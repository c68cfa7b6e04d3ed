//! Packets and bytes by interface, rule and outcome.

use std::collections::BTreeMap;

use anyhow::Result;
use aya::maps::MapData;
use ratelimit_common::{
    outcome::{self, CounterId, Outcome},
    policy::RuleSlot,
};

use super::{
    mapped::Mapped,
    rule_slots::{RuleNames, RuleSlots},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    pub interface: String,
    /// `None` for packets that no rule judged, or a rule that is gone.
    pub rule: Option<String>,
    /// The name that a rule that is gone had.
    pub former_rule: Option<String>,
    pub outcome: Outcome,
    pub packets: u64,
    pub bytes: u64,
}

impl Counter {
    /// Stays the same when the rule is removed or put back.
    pub fn rule_then_or_now(&self) -> Option<&str> {
        self.rule.as_deref().or(self.former_rule.as_deref())
    }
}

/// The map of each interface.
#[derive(Default)]
pub struct Counters(BTreeMap<String, MapData>);

impl Counters {
    pub fn insert(&mut self, interface: &str, map: MapData) {
        self.0.insert(interface.to_owned(), map);
    }

    pub fn remove(&mut self, interface: &str) -> bool {
        self.0.remove(interface).is_some()
    }

    /// Moves what a slot has counted to the slot of retired rules.
    pub fn retire(&self, slot: RuleSlot) -> Result<()> {
        for map in self.0.values() {
            for counters in
                Mapped::<outcome::Counter>::new(map)?.chunks(CounterId::PER_CPU as usize)
            {
                for (from, to) in
                    CounterId::of_rule(slot).zip(CounterId::of_rule(RuleSlot::RETIRED))
                {
                    let [from, to] = [from, to].map(|id| &counters[id.bits() as usize]);
                    for (from, to) in [(&from.packets, &to.packets), (&from.bytes, &to.bytes)] {
                        to.add(from.get());
                        from.set(0);
                    }
                }
            }
        }
        Ok(())
    }

    /// Those that are not zero.
    pub fn read(&self, names: &RuleNames, holders: &RuleSlots) -> Result<Vec<Counter>> {
        let slots = (0..RuleSlot::COUNT).map(RuleSlot);
        let used =
            slots.filter(|&slot| slot.0 < RuleSlot::FIRST_FREE || holders.was_ever_given(slot));
        let ids: Vec<_> = used.flat_map(CounterId::of_rule).collect();
        let mut sums = BTreeMap::<_, (u64, u64)>::new();
        for (interface, map) in &self.0 {
            let counters = Mapped::<outcome::Counter>::new(map)?;
            for (of_cpu, id) in
                itertools::iproduct!(counters.chunks(CounterId::PER_CPU as usize), &ids)
            {
                let counter = &of_cpu[id.bits() as usize];
                if counter.packets.get() > 0 {
                    let rule = names.in_slot(id.rule());
                    let former = if rule.is_none() { holders.last_name(id.rule()) } else { None };
                    let sum = sums.entry((interface, rule, former, id.outcome())).or_default();
                    *sum = (sum.0 + counter.packets.get(), sum.1 + counter.bytes.get());
                }
            }
        }
        let counters =
            sums.into_iter().map(|((interface, rule, former, outcome), (packets, bytes))| {
                Counter {
                    interface: interface.clone(),
                    rule: rule.map(str::to_owned),
                    former_rule: former.map(str::to_owned),
                    outcome,
                    packets,
                    bytes,
                }
            });
        Ok(counters.collect())
    }
}
