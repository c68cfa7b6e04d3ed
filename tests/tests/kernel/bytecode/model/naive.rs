//! The order of decision as the manual gives it: loops over rules and logs of packets, no cache.

use std::{collections::HashMap, net::IpAddr, ops::RangeInclusive};

use ipnet::IpNet;
use ratelimit_common::meter::Algorithm;
use ratelimit_dataplane::kernel::{Connection, Outcome, Reason};
use ratelimit_policy::{
    config::{Config, RuleConfig},
    model,
    model::{Access, Action, Limit, Policy, Prefixes, Protocol, Rule},
    value,
    value::Source,
};

use super::probes::{Header, Probe, TCP, UDP};
use crate::bytecode::{
    reference::{Quota, Reference},
    rig::Rig,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Meter {
    Packets,
    Bytes,
    Network,
    Total,
    Strikes,
}

type Owner = (String, IpNet);

#[derive(Default)]
pub struct Model {
    logs: HashMap<(Owner, Meter, model::Quota), Reference>,
    /// The limit under which each source was last seen.
    limits: HashMap<Owner, [Option<model::Quota>; 2]>,
    /// The end, and whether it was made in a dry run.
    bans: HashMap<IpNet, (u64, bool)>,
}

struct Case<'a> {
    policy: &'a Policy,
    probe: &'a Probe,
    now: u64,
    is_reply: bool,
    is_gateway: bool,
}

impl Model {
    pub fn judge(&mut self, config: &Config, rig: &Rig, probe: &Probe) -> Outcome {
        let (policy, now) = (&rig.policy, rig.now);
        let is_reply = rig.connection == Connection::OWN
            && policy.exempt_own_connections
            && matches!(probe.protocol, Some(6 | 17))
            && matches!(probe.header, Header::Ports { syn: false, .. });
        let is_gateway = policy.gateways.contains(&probe.source);
        let case = Case { policy, probe, now, is_reply, is_gateway };
        let drop = if policy.dry_run { Outcome::WouldDrop } else { Outcome::Dropped };

        let listed = |access, written: &[Source]| {
            let mut entries = policy.entries.iter().filter(|it| it.access == access);
            holds(written, probe.source)
                || entries.any(|it| now < it.until.0 && it.source.contains(&probe.source))
        };
        if listed(Access::Allow, &config.allow.sources) {
            return Outcome::Passed;
        } else if listed(Access::Deny, &config.deny.sources) {
            return drop(Reason::Denied);
        }
        let mut bans = self.bans.iter().filter(|(banned, _)| banned.contains(&probe.source));
        if !is_gateway && bans.any(|(_, &(end, dry))| now < end && (policy.dry_run || !dry)) {
            return if is_reply { Outcome::Passed } else { drop(Reason::Banned) };
        }

        let rules = config.rules.iter().zip(&policy.rules);
        let matching: Vec<_> =
            rules.filter(|(it, _)| could_match(it, probe, rig.connection)).map(|it| it.1).collect();
        let dry = matching.first().filter(|rule| rule.dry_run);
        let would = dry.and_then(|rule| self.by_rule(&case, rule));
        let enforcing = matching.iter().find(|rule| !rule.dry_run);
        let verdict = enforcing.and_then(|rule| self.by_rule(&case, rule));
        verdict.map(drop).or(would.map(Outcome::WouldDrop)).unwrap_or(Outcome::Passed)
    }

    fn by_rule(&mut self, case: &Case, rule: &Rule) -> Option<Reason> {
        let asks = &rule.matches;
        let asks_ports =
            !asks.ports.is_empty() || !asks.source_ports.is_empty() || asks.reads_tcp_state();
        let asks_protocol = asks.protocol.is_some() || asks.fragment.is_some();
        if case.probe.header == Header::Hidden
            && (asks_ports || asks_protocol && case.probe.protocol.is_none())
        {
            return Some(Reason::HiddenPorts);
        }
        match rule.action {
            _ if case.is_reply => None,
            Action::Pass => None,
            Action::Drop => Some(Reason::Rule),
            Action::Limit => self.by_limits(case, rule),
        }
    }

    fn by_limits(&mut self, case: &Case, rule: &Rule) -> Option<Reason> {
        let &Case { probe, now, .. } = case;
        let (limit, source) = terms(case, rule);
        let owner = |network| (rule.name.clone(), network);
        let quotas = [limit.packets(), limit.bytes()];
        if self.limits.insert(owner(source), quotas) != Some(quotas) {
            // A changed limit starts full. A sliding window's cells are its own, and stay.
            self.logs.retain(|(whose, meter, quota), _| {
                *whose != owner(source)
                    || !matches!(meter, Meter::Packets | Meter::Bytes)
                    || quota.algorithm == value::Algorithm::SlidingWindow
            });
        }
        let network = rule.network.map(|(per, limit)| (network_of(probe.source, per), limit));
        let shared = |limit| Limit::from(limit).packets();
        let (packets, bytes) = probe.charge;
        let claims = [
            (source, Meter::Packets, quotas[0], packets, Reason::Rate),
            (source, Meter::Bytes, quotas[1], bytes, Reason::Bandwidth),
            (
                network.map_or(source, |it| it.0),
                Meter::Network,
                network.and_then(|it| shared(it.1)),
                packets,
                Reason::Network,
            ),
            (
                IpNet::default(),
                Meter::Total,
                rule.limits.total.and_then(shared),
                packets,
                Reason::Total,
            ),
        ];
        let claims = claims.into_iter().filter_map(|(whose, meter, quota, tokens, reason)| {
            Some(((owner(whose), meter, quota?), tokens, reason))
        });
        let refusal = claims.clone().find(|(key, tokens, _)| !self.log(key).admits(*tokens, now));
        let Some((.., reason)) = refusal else {
            claims.for_each(|(key, tokens, _)| self.log(&key).passed.push((now, tokens)));
            return None;
        };
        if matches!(reason, Reason::Rate | Reason::Bandwidth) && !rule.dry_run {
            self.strike(case, rule, source);
        }
        Some(reason)
    }

    fn strike(&mut self, case: &Case, rule: &Rule, source: IpNet) {
        // A gateway's drops count against nobody, so they cannot get its network banned either.
        let Some(ban) = rule.ban.filter(|_| !case.is_gateway) else { return };
        let algorithm = value::Algorithm::FixedWindow;
        let quota =
            model::Quota { algorithm, count: ban.after, period: ban.within, burst: ban.after };
        let strikes = self.log(&((rule.name.clone(), source), Meter::Strikes, quota));
        strikes.passed.push((case.now, 1));
        if !strikes.admits(1, case.now) {
            strikes.passed.clear();
            let end = case.now + ban.duration.as_nanos() as u64;
            self.bans.insert(source, (end, case.policy.dry_run));
        }
    }

    fn log(&mut self, key: &(Owner, Meter, model::Quota)) -> &mut Reference {
        let model::Quota { algorithm, count, period, burst } = key.2;
        let algorithm = match algorithm {
            value::Algorithm::TokenBucket => Algorithm::TOKEN_BUCKET,
            value::Algorithm::LeakyBucket => Algorithm::LEAKY_BUCKET,
            value::Algorithm::FixedWindow => Algorithm::FIXED_WINDOW,
            value::Algorithm::SlidingWindow => Algorithm::SLIDING_WINDOW,
        };
        let quota = Quota { algorithm, count, period: period.as_nanos() as u64, burst };
        self.logs.entry(key.clone()).or_insert_with(|| Reference::new(quota))
    }
}

/// The source's limit in this rule, and what counts as the source.
fn terms(&Case { policy, probe, now, .. }: &Case, rule: &Rule) -> (Limit, IpNet) {
    let timed = rule.timed.iter().copied().find(|(_, end)| now < end.0);
    let limit = timed.map_or(rule.limits, |(limits, _)| limits).source;
    let source = match probe.source {
        IpAddr::V6(address) if address.is_unicast_link_local() => probe.source.into(),
        _ => network_of(probe.source, rule.per),
    };
    let overrides = policy.overrides.iter().filter(|it| it.applies_in(rule) && now < it.until.0);
    match overrides
        .filter(|it| it.source.contains(&probe.source))
        .max_by_key(|it| it.source.prefix_len())
    {
        Some(it) if source.contains(&it.source) => (it.limit.inheriting(&limit), it.source),
        Some(it) => (it.limit.inheriting(&limit), source),
        None => (limit, source),
    }
}

/// What a packet hides could be anything.
fn could_match(
    RuleConfig { rule, from, to, .. }: &RuleConfig,
    probe: &Probe,
    connection: Connection,
) -> bool {
    let asks = &rule.matches;
    let addresses = from.as_ref().is_none_or(|from| holds(&from.sources, probe.source))
        && to.as_ref().is_none_or(|to| holds(to, probe.destination));
    let Some(protocol) = probe.protocol else { return addresses };
    let within = |ranges: &[RangeInclusive<u16>], port| {
        ranges.is_empty() || ranges.iter().any(|range| range.contains(&port))
    };
    let header = match probe.header {
        Header::Ports { source, destination, syn } => {
            within(&asks.source_ports, source)
                && within(&asks.ports, destination)
                && asks.syn.is_none_or(|wanted| protocol == TCP && wanted == syn)
                && asks.established.is_none_or(|wanted| {
                    protocol == TCP && wanted == (!syn && connection != Connection::NONE)
                })
        }
        Header::Hidden => [TCP, UDP].contains(&protocol),
        Header::NoPorts | Header::LaterFragment => {
            asks.ports.is_empty() && asks.source_ports.is_empty() && !asks.reads_tcp_state()
        }
    };
    addresses
        && header
        && asks.fragment.is_none_or(|later| later == (probe.header == Header::LaterFragment))
        && asks.protocol.is_none_or(|wanted| match wanted {
            Protocol::Icmp => [1, 58].contains(&protocol),
            Protocol::Number(number) => number == protocol,
        })
}

fn holds(networks: &[Source], address: IpAddr) -> bool {
    networks.iter().any(|network| network.net().contains(&address))
}

fn network_of(address: IpAddr, per: Prefixes) -> IpNet {
    IpNet::new(address, if address.is_ipv4() { per.ipv4 } else { per.ipv6 }).unwrap().trunc()
}
