//! Checks the file as a whole, and applies the flags to it.

use std::{
    collections::HashSet,
    net::SocketAddr,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use ipnet::{IpNet, Ipv6Net};
use ratelimit_common::{
    address::Nat64Prefix,
    policy::{MAX_NAT64_PREFIXES, MAX_RULES},
};
use toml::Spanned;

use super::{
    Config, Flags, FleetConfig, GeoSelection, ListConfig, RuleConfig,
    problem::{Checked, Problem, require},
    raw,
    rule::{self, Inherited},
};
use crate::{
    clock::Moment,
    model::{MAX_ENTRIES, Override},
    value::{Rate, RuleName, Source, quoted},
};

const MAX_INTERFACES: usize = 256;
/// The kernel's limit for an alternative name.
const MAX_INTERFACE_NAME: usize = 127;
const DEFAULT_MAX_SOURCES: u32 = 262_144;
const DEFAULT_NEW_SOURCES: Rate = Rate::per_second(NonZeroU64::new(50_000).unwrap());

pub fn config(file: raw::File, path: Option<&Path>, flags: &Flags) -> Checked<Config> {
    let directory = path.and_then(Path::parent).unwrap_or(Path::new(""));
    let inherited = Inherited {
        directory,
        new_sources: file.new_sources.map_or(Some(DEFAULT_NEW_SOURCES), |given| given.0),
    };
    let list = |list: &raw::ListTable| ListConfig {
        sources: list.sources.clone(),
        files: list.files.iter().map(|file| file.within(directory)).collect(),
        geo: GeoSelection {
            countries: raw::value(&list.countries).unwrap_or_default(),
            asns: raw::value(&list.asns).unwrap_or_default(),
        },
    };
    let mut config = Config {
        path: path.map(PathBuf::from),
        interfaces: interfaces(&file, flags)?,
        mode: flags.mode.unwrap_or(file.mode),
        metrics: flags.metrics.or(file.metrics.as_ref().map(metrics).transpose()?),
        group: file.group.clone(),
        max_sources: file.max_sources.as_ref().map_or(Ok(DEFAULT_MAX_SOURCES), max_sources)?,
        dry_run: flags.dry_run || file.dry_run,
        exempt_own_connections: file.exempt_own_connections.unwrap_or(true),
        nat64_prefixes: nat64_prefixes(&file.nat64_prefixes)?,
        rules: rules(&file, &inherited, flags)?,
        overrides: Vec::new(),
        allow: list(&file.allow),
        deny: list(&file.deny),
        geo_files: geo_files(&file, directory)?,
        fleet: file.fleet.as_ref().map(|table| fleet(table, directory)).transpose()?,
    };
    config.overrides = overrides(&file.r#override, &config)?;
    Ok(config)
}

fn interfaces(file: &raw::File, flags: &Flags) -> Checked<Vec<String>> {
    for name in &file.interfaces {
        let text = name.get_ref();
        let alias = format_args!("{} is the label of an address; name its interface", quoted(text));
        require(!text.contains(':'), name, alias)?;
        let valid = (1..=MAX_INTERFACE_NAME).contains(&text.len())
            && !text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '/');
        let remedy = r#"write one name a string, as in ["eth0", "eth1"]"#;
        require(valid, name, format_args!("{} is no interface name; {remedy}", quoted(text)))?;
    }
    let mut names = match flags.interfaces.is_empty() {
        true => file.interfaces.iter().map(|name| name.get_ref().clone()).collect(),
        false => flags.interfaces.clone(),
    };
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    if names.len() > MAX_INTERFACES {
        let written = file.interfaces.get(MAX_INTERFACES).filter(|_| flags.interfaces.is_empty());
        let message = format!(
            "there are more than {MAX_INTERFACES} interfaces; protect the cards beneath them"
        );
        return Err(Problem::new(written.map(Spanned::span), message));
    }
    Ok(names)
}

/// Refuses `countries` and `asns` where there is no database to look them up in.
fn geo_files(file: &raw::File, directory: &Path) -> Checked<Vec<PathBuf>> {
    let of_rules = file.rule.iter().map(Spanned::get_ref).map(|it| (&it.countries, &it.asns));
    let of_lists = [&file.allow, &file.deny].map(|list| (&list.countries, &list.asns));
    let remedy = r#"needs a database; add geo_files = ["FILE.mmdb"] before the first table"#;
    for (countries, asns) in of_rules.chain(of_lists).filter(|_| file.geo_files.is_empty()) {
        if let Some(key) = countries {
            require(key.get_ref().is_empty(), key, format_args!("countries {remedy}"))?;
        }
        if let Some(key) = asns {
            require(key.get_ref().is_empty(), key, format_args!("asns {remedy}"))?;
        }
    }
    Ok(file.geo_files.iter().map(|path| directory.join(path)).collect())
}

fn metrics(address: &Spanned<String>) -> Checked<SocketAddr> {
    let remedy = r#"metrics needs an IP address and a port, as in "127.0.0.1:9464""#;
    address.get_ref().parse().map_err(|_| Problem::at(address, remedy))
}

fn max_sources(count: &Spanned<i64>) -> Checked<u32> {
    rule::number("max_sources", count, 1024..=1 << 24)
}

fn nat64_prefixes(prefixes: &[Spanned<Source>]) -> Checked<Vec<Ipv6Net>> {
    if let Some(extra) = prefixes.get(MAX_NAT64_PREFIXES) {
        return Err(Problem::at(
            extra,
            format!("there are more than {MAX_NAT64_PREFIXES} NAT64 prefixes"),
        ));
    }
    let check = |prefix: &Spanned<Source>| match prefix.get_ref().net() {
        IpNet::V6(network) if Nat64Prefix::LENGTHS.contains(&network.prefix_len()) => Ok(network),
        _ => Err(Problem::at(prefix, "a NAT64 prefix is an IPv6 /32, /40, /48, /56, /64 or /96")),
    };
    prefixes.iter().map(check).collect()
}

fn rules(file: &raw::File, inherited: &Inherited, flags: &Flags) -> Checked<Vec<RuleConfig>> {
    if let Some(extra) = file.rule.get(MAX_RULES) {
        let message = format!("there are more than {MAX_RULES} rules; join some of them");
        return Err(Problem::at(extra, message));
    }
    let mut names = HashSet::new();
    let mut rules = Vec::new();
    for table in &file.rule {
        let Some(name) = &table.get_ref().name else {
            return Err(Problem::at(table, r#"this rule has no name; add name = "...""#));
        };
        let reserved = "the name default is taken; choose another, or use the [default] table";
        require(*name.get_ref() != RuleName::default(), name, reserved)?;
        require(names.insert(name.get_ref()), name, "an earlier rule has this name; rename one")?;
        rules.push(rule::named(name.get_ref(), table, inherited)?);
    }
    rules.push(rule::default(file.default.as_ref(), &flags.limit, inherited)?);
    check_ban_prefixes(file.rule.iter().chain(&file.default), &rules)?;
    Ok(rules)
}

/// Each prefix length that a ban can have costs a lookup per packet, so there may be only a few.
fn check_ban_prefixes<'a>(
    tables: impl Iterator<Item = &'a Spanned<raw::RuleTable>>,
    rules: &[RuleConfig],
) -> Checked<()> {
    let (mut ipv4, mut ipv6) = (HashSet::new(), HashSet::from([128]));
    for (table, RuleConfig { rule, .. }) in tables.zip(rules) {
        if let Some(ban) = &table.get_ref().ban {
            ipv4.insert(rule.per.ipv4);
            ipv6.insert(rule.per.ipv6);
            let message = "the rules that ban can have 4 different lengths in per.ipv4, and 3 \
                           besides 128 in per.ipv6; use the lengths of an earlier one";
            require(ipv4.len() <= 4 && ipv6.len() <= 4, ban, message)?;
        }
    }
    Ok(())
}

fn overrides(tables: &[Spanned<raw::OverrideTable>], config: &Config) -> Checked<Vec<Override>> {
    if let Some(extra) = tables.get(MAX_ENTRIES) {
        let message = format!("there are more than {MAX_ENTRIES} overrides; use from_files");
        return Err(Problem::at(extra, message));
    }
    let mut seen = HashSet::new();
    let (mut overrides, check) = (Vec::new(), config.override_check());
    for table in tables {
        let raw = table.get_ref();
        if let Some(name) = raw.rule.as_ref().filter(|it| !check.has_limiting_rule(it.get_ref())) {
            config.limiting_rule(name.get_ref()).map_err(|error| Problem::at(name, error))?;
        }
        let (limit, rule) = (raw.limit(), raw::value(&raw.rule).map(|name| name.to_string()));
        require(!limit.is_empty(), table, "this override has no limit; give it a rate")?;
        let repeated = "an earlier override has the same source and rule; join the two";
        require(seen.insert((raw.source, rule.clone())), table, repeated)?;
        let entry = Override { source: raw.source.net(), rule, limit, until: Moment::NEVER };
        check.validate(&entry).map_err(|error| Problem::at(table, error))?;
        overrides.push(entry);
    }
    // Of two overrides for one prefix the later applies, so those that name a rule go last.
    overrides.sort_by_key(|entry| entry.rule.is_some());
    Ok(overrides)
}

fn fleet(table: &Spanned<FleetConfig>, directory: &Path) -> Checked<FleetConfig> {
    let mut fleet = table.get_ref().clone();
    let one = fleet.password_file.is_none() || fleet.password_env.is_none();
    require(one, table, "give password_file or password_env, not both")?;
    for (key, text) in [("prefix", Some(&fleet.prefix)), ("name", fleet.name.as_ref())] {
        let valid = text.is_none_or(|text| text.parse::<RuleName>().is_ok());
        require(valid, table, format_args!("{key} needs 1 to 64 bytes of plain text"))?;
    }
    for path in [&mut fleet.password_file, &mut fleet.ca_file].into_iter().flatten() {
        *path = directory.join(&path);
    }
    Ok(fleet)
}
