//! The compiled tables against a plain search of what they were made from.

use std::net::IpAddr;

use ipnet::IpNet;
use proptest::{collection::vec, prelude::*};
use ratelimit_common::{
    address::{Address, Family},
    policy::{AddressTable, EntryClass, ListClass, Shape, Transport},
};
use ratelimit_policy::{
    clock::Moment,
    model::{Access, AddressSet, Entry, Lists, Match, Override, Protocol},
};
use ratelimit_testing::parsed;

use super::*;

fn rule(matches: Match) -> Rule {
    Rule {
        name: "rule".into(),
        matches,
        action: Action::Limit,
        limits: Limits::default(),
        timed: Vec::new(),
        per: Prefixes { ipv4: 32, ipv6: 64 },
        network: None,
        ban: None,
        new_sources: None,
        dry_run: false,
    }
}

fn compiled(matches: Vec<Match>, entries: Vec<Entry>, lists: &ListTables) -> Compiled {
    let rules: Vec<_> = matches.into_iter().chain([Match::default()]).map(rule).collect();
    let ids = vec![RuleId::NONE; rules.len()];
    compile(&Policy { entries, ..policy(rules) }, &ids, &lists.layout, Platform::any()).unwrap()
}

fn policy(rules: Vec<Rule>) -> Policy {
    let (overrides, entries, gateways, tunnel_peers, nat64_prefixes) = Default::default();
    let (dry_run, exempt_own_connections) = (false, false);
    Policy {
        rules,
        overrides,
        entries,
        dry_run,
        exempt_own_connections,
        gateways,
        tunnel_peers,
        nat64_prefixes,
    }
}

fn find(table: &AddressTable, words: &[u64], address: IpAddr) -> u32 {
    table.of(Family::of(address)).find(words, Address::from(address))
}

/// Few distinct bytes, so that networks nest, touch and reach both ends of the space.
fn network() -> impl Strategy<Value = IpNet> {
    let byte = || prop::sample::select(vec![0u8, 1, 254, 255]);
    let address = prop_oneof![
        prop::array::uniform4(byte()).prop_map(IpAddr::from),
        prop::array::uniform16(byte()).prop_map(IpAddr::from),
    ];
    (address, 0..=160u8).prop_map(|(address, length)| {
        let length = if address.is_ipv4() { (length / 4).min(32) } else { length.min(128) };
        IpNet::new(address, length).unwrap().trunc()
    })
}

/// Both ends of each network, and their neighbours.
fn probes(networks: impl Iterator<Item = IpNet>) -> Vec<IpAddr> {
    use ipnet::{IpAdd, IpSub};
    let around = |address| match address {
        IpAddr::V4(it) => [it.saturating_sub(1), it, it.saturating_add(1)].map(IpAddr::V4),
        IpAddr::V6(it) => [it.saturating_sub(1), it, it.saturating_add(1)].map(IpAddr::V6),
    };
    networks.flat_map(|it| [it.network(), it.broadcast()]).flat_map(around).collect()
}

fn set_of(network: &IpNet) -> AddressSet {
    let mut set = AddressSet::default();
    match network {
        IpNet::V4(it) => set.ipv4.push((it.network().into(), it.broadcast().into())),
        IpNet::V6(it) => set.ipv6.push((it.network().into(), it.broadcast().into())),
    }
    set
}

fn port_match() -> impl Strategy<Value = Match> {
    let port = || prop::sample::select(vec![0u16, 1, 53, 54, 80, 443, 65534, 65535]);
    let ports = || vec((port(), port()).prop_map(|(a, b)| a.min(b)..=a.max(b)), 0..3);
    (prop::option::of(prop::sample::select(vec![6, 17])), ports(), ports()).prop_map(
        |(protocol, ports, source_ports)| Match {
            protocol: protocol.map(Protocol::Number),
            ports,
            source_ports,
            ..Match::default()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..ratelimit_testing::seeded() })]

    #[test]
    fn entries_end_with_the_last_that_covers_an_address(
        given in vec((network(), any::<bool>(), 1..9u64), 0..60),
    ) {
        let entries: Vec<_> = (given.iter())
            .map(|&(source, allow, until)| {
                let access = if allow { Access::Allow } else { Access::Deny };
                Entry { source, access, until: Moment(until) }
            })
            .collect();
        let it = compiled(Vec::new(), entries.clone(), &ListTables::compile(&Lists::default()));
        for address in probes(entries.iter().map(|entry| entry.source)) {
            let until = |access| {
                let covering = entries.iter().filter(|it| it.access == access && it.source.contains(&address));
                covering.map(|it| it.until).max().unwrap_or_default()
            };
            let class = match find(&it.bank.entries, &it.words, address) {
                0 => EntryClass::default(),
                at => EntryClass::read(&it.words[..], at),
            };
            let expected = (until(Access::Allow), until(Access::Deny));
            prop_assert_eq!((class.allowed_until, class.denied_until), expected, "{}", address);
        }
    }

    #[test]
    fn lists_name_the_first_set_and_every_rule(
        allow in vec(network(), 0..20),
        deny in vec(network(), 0..20),
        from in vec(network(), 0..20),
    ) {
        let sets = |networks: &[IpNet]| networks.iter().map(set_of).collect::<Vec<_>>();
        let by_rule = sets(&from).into_iter().enumerate().map(|(at, set)| (at * 13, set)).collect();
        let tables = ListTables::compile(&Lists { allow: sets(&allow), deny: sets(&deny), from: by_rule, ..Lists::default() });
        let bank = compiled(Vec::new(), Vec::new(), &tables).bank;
        for address in probes([&allow, &deny, &from].into_iter().flatten().copied()) {
            let first = |networks: &[IpNet]| networks.iter().position(|it| it.contains(&address)).map_or(0, |at| at as u32 + 1);
            let rules = (0..from.len()).filter(|&at| from[at].contains(&address)).map(|at| at * 13).collect();
            let found = match find(&bank.listed, &tables.words, address) {
                0 => Default::default(),
                at => (ListClass::read(&tables.words[..], at), ListClass::read_rules(&tables.words[..], at)),
            };
            prop_assert_eq!(found, (ListClass { allowed_by: first(&allow), denied_by: first(&deny) }, rules));
        }
    }

    #[test]
    fn services_match_like_a_loop_over_the_rules(matches in vec(port_match(), 0..=256)) {
        let bank = compiled(matches.clone(), Vec::new(), &ListTables::compile(&Lists::default())).bank;
        let ports = [0, 2, 53, 54, 55, 443, 65535];
        for (protocol, source_port, port) in itertools::iproduct!([6, 17, 47], ports, ports) {
            let holds = |ranges: &[std::ops::RangeInclusive<u16>], port| {
                ranges.is_empty() || (protocol != 47 && ranges.iter().any(|it| it.contains(&port)))
            };
            let expected = (0..matches.len()).filter(|&at| {
                let it = &matches[at];
                it.protocol.is_none_or(|it| it == Protocol::Number(protocol))
                    && holds(&it.ports, port)
                    && holds(&it.source_ports, source_port)
            });
            let found = bank.services.rules(Transport::new(protocol, Shape::Plain), source_port, port);
            prop_assert_eq!(found, expected.collect());
        }
    }
}

fn with_overrides(rules: Vec<Rule>, overrides: Vec<Override>) -> Result<Compiled> {
    let ids = vec![RuleId::NONE; rules.len()];
    let lists = ListTables::compile(&Lists::default());
    compile(&Policy { overrides, ..policy(rules) }, &ids, &lists.layout, Platform::any())
}

#[test]
fn rules_with_the_same_limit_add_nothing_to_the_size_of_overrides() {
    let limits =
        Limits { source: Limit { rate: Some(parsed("100")), ..Limit::default() }, total: None };
    let overrides = Vec::from_iter((0..10_000).map(|n| Override {
        source: IpAddr::from(u32::to_be_bytes(10 << 24 | n)).into(),
        rule: None,
        limit: Limit { burst: Some(parsed(&(1 + n % 8000).to_string())), ..Limit::default() },
        until: Moment::NEVER,
    }));
    let [few, many] = [1, MAX_RULES].map(|count| {
        let rules = vec![Rule { limits, ..rule(Match::default()) }; count];
        with_overrides(rules, overrides.clone()).unwrap().words.len()
    });
    assert_eq!(few, many);
}
