//! Turns a policy into map contents, so that no packet walks a trie or loops over rules.

mod changes;
mod entries;
mod lists;
mod meters;
mod overrides;
mod room;
mod services;
mod table;

use std::{net::IpAddr, time::Duration};

use anyhow::{Result, ensure};
use bytemuck::Zeroable;
use ratelimit_common::{
    address::Nat64Prefix,
    policy::{self as compiled, Bank, Generation, MAX_RULES, Meters, RuleId},
    time::SECOND,
};
use ratelimit_policy::{
    clock::{Moment, nanos},
    model::{Action, Limit, Limits, Lists, Policy, Prefixes, Quota, Rule},
    value::Algorithm,
};

use self::meters::{MeterRole, MeterTable, phases};
pub use self::{
    changes::Digest,
    lists::{ListLayout, ListTables},
    meters::{NoRoom, per_second},
    room::Room,
};

/// A burst of log lines, and how many follow each second.
const LOG_LINES: (u64, u64) = (20, 2);
/// A second, for each group of remote addresses. That is enough for a traceroute.
const ICMP_ERRORS: u64 = 100;

/// What the compiler needs to know about the filter that will run its output.
#[derive(Clone, Copy)]
pub struct Platform {
    pub tick: Duration,
    /// Those that are online.
    pub cpus: u32,
}

impl Platform {
    /// For output that will not run.
    fn any() -> Self {
        Self { tick: ratelimit_policy::clock::tick(), cpus: 1 }
    }
}

pub struct Compiled {
    pub bank: Box<Bank>,
    /// What the bank's `entries`, `gateways` and `tunnel_peers` point into.
    pub words: Vec<u64>,
    /// For the [`Generation`].
    pub flags: u32,
    /// By unit.
    pub uses_sliding_window: [bool; 2],
}

/// `ids` holds an id for each rule.
pub fn compile(
    policy: &Policy,
    ids: &[RuleId],
    lists: &ListLayout,
    platform: Platform,
) -> Result<Compiled> {
    let named = &policy.rules[..policy.rules.len().saturating_sub(1)];
    ensure!(named.len() <= MAX_RULES, "there are more than {MAX_RULES} rules; merge some");
    let mut bank: Box<Bank> = bytemuck::zeroed_box();
    let mut meters = MeterTable::new(platform);

    bank.positions.fill(MAX_RULES as u16 + 1);
    for ((position, rule), &id) in positioned(policy).zip(ids) {
        bank.rules[position] = compile_rule(rule, id, &mut meters)?;
        bank.positions[usize::from(id.slot().0)] = position as u16;
    }
    services::compile(named, &mut bank.services)?;
    bank.dry_rules = (0..named.len()).filter(|&position| named[position].dry_run).collect();
    lists.write_to(&mut bank);

    let mut words = vec![0];
    let mut overrides = overrides::OverrideWriter::new(policy, &mut meters);
    bank.entries = entries::compile(policy, &mut overrides, &mut words)?;
    for ((position, _), (index, overridden)) in positioned(policy).zip(overrides.finish()) {
        bank.rules[position].index = index;
        // A record's times are rounded.
        let longest = &mut bank.rules[position].longest_refill_time;
        *longest = overridden.max(*longest).saturating_add(SECOND / 4);
    }
    bank.gateways = entries::address_set(&policy.gateways, &mut words);
    bank.tunnel_peers = entries::address_set(&policy.tunnel_peers, &mut words);
    for (compiled, prefix) in bank.nat64_prefixes.iter_mut().zip(&policy.nat64_prefixes) {
        *compiled = Nat64Prefix::new(IpAddr::V6(prefix.network()).into(), prefix.prefix_len());
    }

    bank.error_budget = per_second(ICMP_ERRORS, ICMP_ERRORS, platform.tick);
    bank.log_budget = per_second(LOG_LINES.1, LOG_LINES.0, platform.tick);
    bank.meters[..meters.all().len()].copy_from_slice(meters.all());

    let flag = |flag, set| if set { flag } else { 0 };
    let flags = flag(Generation::RULES, !named.is_empty())
        | flag(Generation::DESTINATIONS, lists.matches_destinations())
        | flag(Generation::FINE_IPV6, lists.splits_ipv6_networks || splits_ipv6_networks(policy))
        | flag(
            Generation::SOURCE_PORTS,
            named.iter().any(|it| !it.matches.source_ports.is_empty()),
        )
        | flag(
            Generation::LISTS,
            bank.entries.0.iter().chain(&bank.listed.0).any(|it| !it.is_empty()),
        )
        | flag(
            Generation::TIMED_OVERRIDES,
            policy.overrides.iter().any(|it| it.until != Moment::NEVER),
        )
        | flag(Generation::ESTABLISHED, named.iter().any(|it| it.matches.established.is_some()))
        | flag(Generation::NAT64, !policy.nat64_prefixes.is_empty())
        | flag(Generation::TUNNELS, !policy.tunnel_peers.is_empty())
        | flag(Generation::EXEMPT_OWN, policy.exempt_own_connections)
        | flag(Generation::DRY_RUN, policy.dry_run);
    let uses_sliding_window = meters.uses_sliding_window;
    Ok(Compiled { bank, words, flags, uses_sliding_window })
}

/// Fails where [`compile`] would, and needs no kernel.
pub fn check(policy: &Policy, lists: &Lists) -> Result<()> {
    let ids = vec![RuleId::NONE; policy.rules.len()];
    compile(policy, &ids, &ListTables::compile(lists).layout, Platform::any()).map(drop)
}

/// The rules with their positions in a bank, where `default` has a fixed one.
fn positioned(policy: &Policy) -> impl Iterator<Item = (usize, &Rule)> {
    let last = policy.rules.len().saturating_sub(1);
    let position = move |index| if index == last { MAX_RULES } else { index };
    policy.rules.iter().enumerate().map(move |(index, rule)| (position(index), rule))
}

fn compile_rule(rule: &Rule, id: RuleId, table: &mut MeterTable) -> Result<compiled::Rule> {
    let matches = &rule.matches;
    let reads_ports = services::has_ports(matches) || matches.reads_tcp_state();
    let by_family = |prefixes: Prefixes| [prefixes.ipv4, prefixes.ipv6];
    let mut compiled = compiled::Rule {
        id,
        action: match rule.action {
            Action::Limit => compiled::Action::LIMIT,
            Action::Pass => compiled::Action::PASS,
            Action::Drop => compiled::Action::DROP,
        },
        per: by_family(rule.per),
        reads_ports: reads_ports.into(),
        reads_protocol: (matches.protocol.is_some() || matches.fragment.is_some()).into(),
        dry_run: rule.dry_run.into(),
        ..Zeroable::zeroed()
    };
    for (meters, limits) in compiled.meters.iter_mut().zip(phases(rule)) {
        *meters = compile_limits(&limits, table)?;
    }
    for (end, (_, until)) in compiled.phase_ends.iter_mut().zip(&rule.timed) {
        *end = *until;
    }
    if let Some((prefixes, limit)) = rule.network {
        compiled.network_prefix = by_family(prefixes);
        compiled.network = table.id(Limit::from(limit).packets(), MeterRole::Network)?;
    }
    if let Some(rate) = rule.new_sources {
        let count = rate.count.get();
        let in_a_second = (count as f64 / rate.period.as_secs_f64()) as u64;
        let (algorithm, period) = (Algorithm::TokenBucket, rate.period);
        let burst = if period > Duration::from_secs(1) { count } else { in_a_second };
        compiled.new_sources =
            table.id(Some(Quota { algorithm, count, period, burst }), MeterRole::Internal)?;
    }
    // A dry rule bans nobody, since a ban would hold on every port.
    if let Some(ban) = rule.ban.filter(|_| !rule.dry_run) {
        let (algorithm, count) = (Algorithm::FixedWindow, ban.after);
        compiled.strikes = table.id(
            Some(Quota { algorithm, count, period: ban.within, burst: count }),
            MeterRole::Internal,
        )?;
        compiled.ban_nanos = nanos(ban.duration);
    }
    let own = compiled.meters.iter().flat_map(|it| [it.packets, it.bytes]);
    compiled.longest_refill_time =
        table.longest_refill_time(own.chain([compiled.network, compiled.strikes]));
    Ok(compiled)
}

fn compile_limits(limits: &Limits, table: &mut MeterTable) -> Result<Meters> {
    Ok(Meters {
        packets: table.id(limits.source.packets(), MeterRole::Packets)?,
        bytes: table.id(limits.source.bytes(), MeterRole::Bytes)?,
        total: table
            .id(limits.total.and_then(|total| Limit::from(total).packets()), MeterRole::Total)?,
    })
}

/// Whether two addresses of one /64 can get different verdicts. Link-local ones always can.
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
