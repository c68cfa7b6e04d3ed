//! Packets and bytes by interface, rule and outcome.

use std::collections::BTreeMap;

use anyhow::Result;
use ratelimit_common::{
    outcome::{self, CounterId, Outcome},
    policy::RuleSlot,
};

use crate::kernel::{Filter, mapped::Mapped};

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

impl Filter {
    /// Those that are not zero.
    pub fn counters(&self) -> Result<Vec<Counter>> {
        let names = self.names();
        let slots = (0..RuleSlot::COUNT).map(RuleSlot);
        let used =
            slots.filter(|&slot| slot.0 < RuleSlot::FIRST_FREE || self.slots.was_ever_given(slot));
        let ids: Vec<_> = used.flat_map(CounterId::of_rule).collect();
        let mut sums = BTreeMap::<_, (u64, u64)>::new();
        for (interface, map) in &self.counters {
            let counters = Mapped::<outcome::Counter>::new(map)?;
            for (cpu, id) in itertools::iproduct!(0..self.sizes.cpus, &ids) {
                let counter = &counters[id.on_cpu(cpu) as usize];
                if counter.packets.get() > 0 {
                    let rule = names.in_slot(id.rule());
                    let former =
                        if rule.is_none() { self.slots.last_name(id.rule()) } else { None };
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
