//! Turns a policy into map contents, so that no packet walks a trie or loops over rules.

mod entries;
mod lists;
mod meters;
mod overrides;
mod services;
mod table;

use std::time::Duration;

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use ratelimit_common::{
    meter::Meter,
    policy::{self as compiled, Bank, Generation, MAX_RULES, Meters, PortRange, RuleId},
};
use ratelimit_policy::{
    clock::nanos,
    model::{Action, Limit, Limits, Lists, Policy, Prefixes, Quota, Rule},
    value::Algorithm,
};

use self::meters::MeterTable;
pub use self::{
    lists::{ListLayout, ListTables},
    meters::per_second,
};

/// A burst of log lines, and how many follow each second.
const LOG_LINES: (u64, u64) = (20, 2);

/// The rate and burst of evictions, as divisors of the table's size. Strangers need 17 minutes to
/// turn it over, and sources that send several packets one.
const EVICTIONS: [(u64, u64); 2] = [(1024, 16), (64, 8)];

/// What the compiler needs to know about the filter that will run its output.
#[derive(Clone, Copy)]
pub struct Target {
    pub tick: Duration,
    pub cpus: u32,
    pub max_sources: u32,
}

pub struct Compiled {
    pub bank: Box<Bank>,
    /// What the bank's `entries` and `gateways` point into.
    pub words: Vec<u64>,
    /// For the [`Generation`].
    pub flags: u64,
    pub own_ports: PortRange,
    pub uses_sliding_window: bool,
}

/// `ids` holds an id for each rule.
pub fn compile(
    policy: &Policy,
    ids: &[RuleId],
    lists: &ListLayout,
    target: Target,
) -> Result<Compiled> {
    let named = &policy.rules[..policy.rules.len().saturating_sub(1)];
    ensure!(named.len() <= MAX_RULES, "there are more than {MAX_RULES} rules; merge some");
    let mut bank: Box<Bank> = bytemuck::zeroed_box();
    let mut meters = MeterTable::new(target);

    for ((position, rule), &id) in positioned(policy).zip(ids) {
        bank.rules[position] = compile_rule(rule, id, &mut meters)?;
    }
    services::compile(named, &mut bank.services)?;
    bank.dry_rules = (0..named.len()).filter(|&position| named[position].dry_run).collect();
    lists.write_to(&mut bank);

    let mut words = vec![0];
    bank.entries = entries::compile(policy, &mut meters, &mut words)?;
    bank.gateways = entries::gateways(&policy.gateways, &mut words);

    let own_ports = (policy.own_ports.clone()).map_or_else(PortRange::default, |ports| PortRange {
        first: u32::from(*ports.start()),
        len: ports.len() as u32,
    });
    let share = |divisor| u64::from(target.max_sources) / divisor;
    bank.eviction_budgets =
        EVICTIONS.map(|(rate, burst)| per_second(share(rate), share(burst), target.tick));
    bank.log_budget = per_second(LOG_LINES.1, LOG_LINES.0, target.tick);
    bank.meters[..meters.all().len()].copy_from_slice(meters.all());

    let flag = |flag, set| if set { flag } else { 0 };
    let flags = flag(Generation::RULES, !named.is_empty())
        | flag(Generation::DESTINATIONS, lists.matches_destinations())
        | flag(Generation::FINE_IPV6, lists.splits_ipv6_networks || splits_ipv6_networks(policy))
        | flag(Generation::DRY_RUN, policy.dry_run);
    let sliding = |meter: &Meter| meter.algorithm == meters::algorithm(Algorithm::SlidingWindow);
    let uses_sliding_window = meters.all().iter().any(sliding);
    Ok(Compiled { bank, words, flags, own_ports, uses_sliding_window })
}

/// Fails where [`compile`] would, and needs no kernel.
pub fn check(policy: &Policy, lists: &Lists, max_sources: u32) -> Result<()> {
    let ids = vec![RuleId::NONE; policy.rules.len()];
    let target = Target { tick: ratelimit_policy::clock::tick(), cpus: 1, max_sources };
    compile(policy, &ids, &ListTables::compile(lists).layout, target).map(drop)
}

/// The rules with their positions in a bank, where `default` has a fixed one.
pub fn positioned(policy: &Policy) -> impl Iterator<Item = (usize, &Rule)> {
    let last = policy.rules.len().saturating_sub(1);
    let position = move |index| if index == last { MAX_RULES } else { index };
    policy.rules.iter().enumerate().map(move |(index, rule)| (position(index), rule))
}

fn compile_rule(rule: &Rule, id: RuleId, table: &mut MeterTable) -> Result<compiled::Rule> {
    let matches = &rule.matches;
    let reads_ports = services::has_ports(matches) || matches.syn.is_some();
    let by_family = |prefixes: Prefixes| [prefixes.ipv4, prefixes.ipv6];
    let mut compiled = compiled::Rule {
        id,
        action: match rule.action {
            Action::Limit => compiled::Action::LIMIT,
            Action::Pass => compiled::Action::PASS,
            Action::Drop => compiled::Action::DROP,
        },
        meters: compile_limits(&rule.limits, table)?,
        per: by_family(rule.per),
        reads_ports: reads_ports.into(),
        reads_protocol: (matches.protocol.is_some() || matches.fragment.is_some()).into(),
        dry_run: rule.dry_run.into(),
        ..Zeroable::zeroed()
    };
    if let Some((limits, until)) = rule.timed.first() {
        (compiled.timed, compiled.timed_until) = (compile_limits(limits, table)?, *until);
    }
    if let Some((prefixes, limit)) = rule.network {
        compiled.network_prefix = by_family(prefixes);
        compiled.network = table.id(Limit::from(limit).packets())?;
    }
    if let Some(rate) = rule.new_sources {
        let count = rate.count.get();
        let in_a_second = (count as f64 / rate.period.as_secs_f64()) as u64;
        let (algorithm, period) = (Algorithm::TokenBucket, rate.period);
        let burst = if period > Duration::from_secs(1) { count } else { in_a_second };
        compiled.new_sources = table.id(Some(Quota { algorithm, count, period, burst }))?;
    }
    // A dry rule bans nobody, since a ban would hold on every port.
    if let Some(ban) = rule.ban.filter(|_| !rule.dry_run) {
        let (algorithm, count) = (Algorithm::FixedWindow, ban.after);
        compiled.strikes =
            table.id(Some(Quota { algorithm, count, period: ban.within, burst: count }))?;
        compiled.ban_nanos = nanos(ban.duration);
    }
    Ok(compiled)
}

fn compile_limits(limits: &Limits, table: &mut MeterTable) -> Result<Meters> {
    Ok(Meters {
        packets: table.id(limits.source.packets())?,
        bytes: table.id(limits.source.bytes())?,
        total: table.id(limits.total.and_then(|total| Limit::from(total).packets()))?,
    })
}

/// Whether two addresses of one /64 can fare differently. Link-local ones always can.
fn splits_ipv6_networks(policy: &Policy) -> bool {
    let bans = policy.rules.iter().any(|rule| rule.ban.is_some());
    let gateways = policy.gateways.iter().filter(|_| bans).map(|&gateway| gateway.into());
    let mut networks = (policy.entries.iter().map(|entry| entry.source))
        .chain(policy.overrides.iter().map(|it| it.source))
        .chain(gateways);
    let finest = |rule: &Rule| rule.per.ipv6.max(rule.network.map_or(0, |(per, _)| per.ipv6));
    policy.rules.iter().any(|rule| finest(rule) > 64)
        || networks.any(|network| match network {
            ipnet::IpNet::V6(it) => it.prefix_len() > 64 && !it.addr().is_unicast_link_local(),
            ipnet::IpNet::V4(_) => false,
        })
}

#[cfg(test)]
mod tests;
