//! Checks one rule and fills in its defaults.

use std::{
    ops::{Range, RangeInclusive},
    path::Path,
    time::Duration,
};

use toml::Spanned;

use super::{
    GeoSelection, ListConfig, RuleConfig,
    problem::{Checked, Problem, require},
    raw::{self, Key, value},
};
use crate::{
    model::{
        Action, BanPolicy, Limit, Limits, Match, Origin, Prefixes, Protocol, Rule, SharedLimit,
    },
    value::{Burst, Ports, Rate, RuleName},
};

const DEFAULT_NETWORK: Prefixes = Prefixes { ipv4: 24, ipv6: 48 };

/// What a rule takes from the rest of the file.
pub struct Inherited<'a> {
    pub directory: &'a Path,
    pub new_sources: Option<Rate>,
}

/// The name and the position in the file of each of these keys that the table has.
macro_rules! given {
    ($raw:expr, $($key:ident),+) => {
        [$($raw.$key.as_ref().map(|value| (stringify!($key), value.span()))),+]
            .into_iter()
            .flatten()
    };
}

/// Fails at the first of the `given` keys.
fn refuse(mut given: impl Iterator<Item = (&'static str, Range<usize>)>, why: &str) -> Checked<()> {
    given.next().map_or(Ok(()), |(key, span)| Err(Problem::new(Some(span), format!("{key} {why}"))))
}

pub fn named(
    name: &RuleName,
    table: &Spanned<raw::RuleTable>,
    inherited: &Inherited,
) -> Checked<RuleConfig> {
    let raw = table.get_ref();
    let action = value(&raw.action).unwrap_or_default();
    if action != Action::Limit {
        let why = format!("has no effect with action = \"{action}\"; remove one of the two");
        refuse(given!(raw, rate, burst, bandwidth, bandwidth_burst, algorithm), &why)?;
        refuse(given!(raw, per, network, total, ban, new_sources), &why)?;
    }
    let rule = limits(name, raw, &Limit::default(), inherited)?;
    let limits = given!(raw, rate, bandwidth, network, total, new_sources).count() > 0;
    let remedy = r#"this rule has no limit; give it a rate, or action = "pass" or "drop""#;
    require(limits || action != Action::Limit, table, remedy)?;

    let files = filled("from_files", &raw.from_files)?;
    let has_from = given!(raw, from, from_files, countries, asns).count() > 0;
    let from = has_from.then_some(ListConfig {
        sources: filled("from", &raw.from)?,
        files: files.iter().map(|file| file.within(inherited.directory)).collect(),
        geo: GeoSelection {
            countries: filled("countries", &raw.countries)?,
            asns: filled("asns", &raw.asns)?,
        },
    });
    Ok(RuleConfig {
        rule: Rule { matches: matches(raw)?, action, ..rule },
        from,
        to: raw.to.is_some().then_some(filled("to", &raw.to)?),
        origin: Origin::File,
    })
}

pub fn default(
    table: Option<&Spanned<raw::RuleTable>>,
    flags: &Limit,
    inherited: &Inherited,
) -> Checked<RuleConfig> {
    let absent = raw::RuleTable::default();
    let raw = table.map_or(&absent, Spanned::get_ref);
    let why = "does not belong in [default], which limits all that no rule matches; use a [[rule]]";
    refuse(given!(raw, name, protocol, ports, source_ports, from, from_files, to), why)?;
    refuse(given!(raw, countries, asns, syn, established, fragment), why)?;
    refuse(given!(raw, action).filter(|_| value(&raw.action) != Some(Action::Limit)), why)?;
    let origin = match table {
        _ if !flags.is_empty() => Origin::Flags,
        Some(_) => Origin::File,
        None => Origin::BuiltIn,
    };
    let rule = limits(&RuleName::default(), raw, flags, inherited)?;
    Ok(RuleConfig { rule, from: None, to: None, origin })
}

/// A rule with the limits of `raw`, and no conditions yet.
fn limits(
    name: &RuleName,
    raw: &raw::RuleTable,
    flags: &Limit,
    inherited: &Inherited,
) -> Checked<Rule> {
    let source = source_limit(raw, flags)?;
    let per = match raw.per.as_ref().map(Spanned::get_ref) {
        Some(per) => prefixes(&per.ipv4, &per.ipv6, Prefixes::SOURCE)?,
        None => Prefixes::SOURCE,
    };
    let total = |t: &Spanned<raw::Total>| shared(t, t.get_ref().rate, t.get_ref().burst);
    Ok(Rule {
        name: name.to_string(),
        matches: Match::default(),
        action: Action::Limit,
        limits: Limits { source, total: raw.total.as_ref().map(total).transpose()? },
        timed: Vec::new(),
        per,
        network: raw.network.as_ref().map(|table| network(table, per)).transpose()?,
        ban: raw.ban.as_ref().map(|table| ban(table, &source)).transpose()?,
        new_sources: value(&raw.new_sources).map_or(inherited.new_sources, |given| given.0),
        dry_run: raw.dry_run,
    })
}

fn source_limit(raw: &raw::RuleTable, flags: &Limit) -> Checked<Limit> {
    let written = raw.limit();
    let result = flags.over(&written);
    // The file's burst stays valid when a flag switches to a window algorithm, which has none.
    let judged = Limit { algorithm: written.algorithm, ..result };
    let none = Limit::default();
    let keys = [
        Limit { burst: written.burst, ..none },
        Limit { bandwidth_burst: written.bandwidth_burst, ..none },
        Limit { algorithm: written.algorithm, ..none },
    ];
    let places = given!(raw, burst, bandwidth_burst, algorithm);
    for (key, (_, span)) in keys.iter().filter(|key| !key.is_empty()).zip(places) {
        key.validate_within(&judged).map_err(|error| Problem::new(Some(span), error))?;
    }
    flags.validate_within(&result).map_err(|error| Problem::new(None, error))?;
    Ok(result)
}

fn shared<T>(table: &Spanned<T>, rate: Rate, burst: Option<Burst>) -> Checked<SharedLimit> {
    let limit = SharedLimit { rate, burst };
    Limit::from(limit).validate().map_err(|error| Problem::at(table, error))?;
    Ok(limit)
}

fn network(table: &Spanned<raw::Network>, per: Prefixes) -> Checked<(Prefixes, SharedLimit)> {
    let raw = table.get_ref();
    let lengths = prefixes(&raw.ipv4, &raw.ipv6, DEFAULT_NETWORK)?;
    require(
        lengths.ipv4 <= per.ipv4 && lengths.ipv6 <= per.ipv6,
        table,
        format_args!("a network ({lengths}) is smaller than a source ({per}); shorten its prefix"),
    )?;
    Ok((lengths, shared(table, raw.rate, raw.burst)?))
}

fn ban(table: &Spanned<raw::BanTable>, limit: &Limit) -> Checked<BanPolicy> {
    let raw = table.get_ref();
    let remedy = "a ban counts the drops of a source's own limit; add a rate or a bandwidth";
    require(limit.is_limiting(), table, remedy)?;
    let within = raw.within.get_ref().0;
    require(within <= Duration::from_hours(30 * 24), &raw.within, "within can be at most 30 days")?;
    let after = number("after", &raw.after, 1..=1_000_000_000)?;
    Ok(BanPolicy { after, within, duration: raw.r#for.0, fleet: raw.fleet })
}

fn prefixes(ipv4: &Key<i64>, ipv6: &Key<i64>, default: Prefixes) -> Checked<Prefixes> {
    Ok(Prefixes {
        ipv4: ipv4.as_ref().map_or(Ok(default.ipv4), |length| number("ipv4", length, 1..=32))?,
        ipv6: ipv6.as_ref().map_or(Ok(default.ipv6), |length| number("ipv6", length, 1..=128))?,
    })
}

pub fn number<T: TryFrom<i64>>(
    key: &str,
    given: &Spanned<i64>,
    range: RangeInclusive<i64>,
) -> Checked<T> {
    let number = Some(*given.get_ref()).filter(|number| range.contains(number));
    number.and_then(|number| number.try_into().ok()).ok_or_else(|| {
        Problem::at(given, format!("{key} must be from {} to {}", range.start(), range.end()))
    })
}

/// Refuses `key = []`, which could mean everything or nothing.
fn filled<T: Clone>(key: &str, list: &Key<Vec<T>>) -> Checked<Vec<T>> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let message = format_args!("{key} is empty; fill it, or leave it out to match everything");
    require(!list.get_ref().is_empty(), list, message)?;
    Ok(list.get_ref().clone())
}

fn matches(raw: &raw::RuleTable) -> Checked<Match> {
    let (syn, established) = (value(&raw.syn), value(&raw.established));
    let fragment = value(&raw.fragment);
    let implies_tcp = syn == Some(true) || established.is_some();
    let protocol = value(&raw.protocol).or(implies_tcp.then_some(Protocol::TCP));
    if syn == Some(true) && established == Some(true) {
        refuse(given!(raw, established), "cannot hold for a SYN; remove it or syn")?;
    }
    if protocol.is_some_and(|protocol| protocol != Protocol::TCP) {
        refuse(given!(raw, syn, established), r#"needs protocol = "tcp"; remove one of the two"#)?;
    }
    if protocol.is_some_and(|protocol| ![Protocol::TCP, Protocol::UDP].contains(&protocol)) {
        refuse(given!(raw, ports, source_ports), "needs tcp or udp; remove it or the protocol")?;
    }
    if fragment == Some(true) {
        let why = "cannot match a later fragment, which has no such header; use two rules";
        refuse(given!(raw, ports, source_ports, established), why)?;
        refuse(given!(raw, syn).filter(|_| syn == Some(true)), why)?;
    }
    let ranges = |key, ports: &Key<Vec<Ports>>| -> Checked<_> {
        Ok(filled(key, ports)?.into_iter().map(|ports| ports.0).collect())
    };
    let (ports, source_ports) =
        (ranges("ports", &raw.ports)?, ranges("source_ports", &raw.source_ports)?);
    Ok(Match { protocol, ports, source_ports, syn, established, fragment })
}
