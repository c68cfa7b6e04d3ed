//! Works out what an override comes to in each rule that it applies to.

use anyhow::{Result, ensure};
use foldhash::HashMap;
use ratelimit_common::policy::{MAX_OVERRIDE_CHAIN, MAX_RULES, MeterId, OverrideNode, RuleSet};
use ratelimit_policy::{
    clock::Moment,
    model::{Limit, Override, Policy},
};

use super::{meters::MeterTable, positioned};

/// The overrides that cover some addresses, the longest prefix first.
#[derive(Clone, Copy, Default)]
pub struct Chain {
    pub first: u32,
    len: usize,
}

pub struct OverrideWriter<'a> {
    policy: &'a Policy,
    meters: &'a mut MeterTable,
    /// Many sources get the same limit.
    resolved: HashMap<(Limit, Option<&'a str>), Vec<OverrideNode>>,
}

impl<'a> OverrideWriter<'a> {
    pub fn new(policy: &'a Policy, meters: &'a mut MeterTable) -> Self {
        Self { policy, meters, resolved: HashMap::default() }
    }

    /// Puts `it` in front of the chain `beneath`.
    pub fn write(
        &mut self,
        it: &'a Override,
        beneath: Chain,
        words: &mut Vec<u64>,
    ) -> Result<Chain> {
        let key = (it.limit, it.rule.as_deref());
        if !self.resolved.contains_key(&key) {
            let nodes = self.resolve(it)?;
            self.resolved.insert(key, nodes);
        }
        let mut chain = beneath;
        for node in &self.resolved[&key] {
            let (until, prefix) = (node.until.min(it.until), it.source.prefix_len());
            let node = OverrideNode { next: chain.first, until, prefix, ..*node };
            chain = Chain { first: words.len() as u32, len: chain.len + 1 };
            words.extend(node.to_words());
        }
        ensure!(
            chain.len <= MAX_OVERRIDE_CHAIN,
            "more than {MAX_OVERRIDE_CHAIN} overrides bear on {}; remove some",
            it.source
        );
        Ok(chain)
    }

    /// One node for all rules in which the override comes to the same, the longest-lived first.
    fn resolve(&mut self, it: &Override) -> Result<Vec<OverrideNode>> {
        let mut nodes: Vec<OverrideNode> = Vec::new();
        let rules = positioned(self.policy).filter(|(_, rule)| it.applies_in(rule));
        for (position, rule) in rules {
            let timed = rule.timed.first().copied();
            for (limits, until) in [(rule.limits, Moment::NEVER)].into_iter().chain(timed) {
                let (own, inherited) = (it.limit.inheriting(&limits.source), limits.source);
                let mut id = |own, inherited| {
                    if own == inherited { Ok(MeterId::INHERITED) } else { self.meters.id(own) }
                };
                let packets = id(own.packets(), inherited.packets())?;
                let bytes = id(own.bytes(), inherited.bytes())?;
                let same = |node: &OverrideNode| {
                    (node.packets, node.bytes, node.until) == (packets, bytes, until)
                };
                let at = nodes.iter().position(same).unwrap_or_else(|| {
                    let (next, prefix, rules, in_default) = (0, 0, RuleSet::default(), false);
                    nodes.push(OverrideNode {
                        next,
                        packets,
                        bytes,
                        until,
                        prefix,
                        rules,
                        in_default,
                    });
                    nodes.len() - 1
                });
                if position == MAX_RULES {
                    nodes[at].in_default = true;
                } else {
                    nodes[at].rules.toggle(position);
                }
            }
        }
        nodes.sort_by_key(|node| std::cmp::Reverse(node.until));
        Ok(nodes)
    }
}
