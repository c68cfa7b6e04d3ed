//! Refuses a change that would cut the SSH connection that it is typed over.

use std::{net::IpAddr, ops::RangeInclusive};

use anyhow::{Result, bail};
use itertools::Itertools;
use ratelimit_api::{control::Guard, ssh::SshConnection};
use ratelimit_dataplane::kernel::Prepared;
use ratelimit_policy::model::{Access, Action, AddressSet, Lists, Policy, Protocol, Rule};

use super::Daemon;

/// `next` is made of `policy`. `lists` come with a new configuration.
pub fn check(
    Guard(connection): Guard,
    daemon: &Daemon,
    next: &Prepared,
    policy: &Policy,
    lists: Option<&Lists>,
) -> Result<()> {
    let Some(connection) = connection.filter(|_| !policy.dry_run) else { return Ok(()) };
    let client = connection.client.ip();
    let drop_rule = |lists: &Lists| {
        let rule = judging_rule(connection, policy, lists)?;
        (rule.action == Action::Drop).then(|| format!("rule {} would drop it", rule.name))
    };
    // A caller who is denied and still gets through comes in over another interface. Only a
    // new configuration can change that, by ending a dry run or adding the interface.
    let cause = match (next.listed(client)?, lists) {
        (Some(Access::Deny), None) if daemon.filter.listed(client)? == Some(Access::Deny) => None,
        (Some(Access::Deny), _) => Some("it would be denied".to_owned()),
        (None, Some(lists)) => drop_rule(lists),
        (None, None) if daemon.filter.listed(client)? == Some(Access::Allow) => {
            drop_rule(&lists_in_force(daemon, client)?)
        }
        _ => None,
    };
    if let Some(cause) = cause {
        bail!(
            "this would cut your own SSH connection from {client}: {cause}; allow that address \
             first, or add --force"
        );
    }
    Ok(())
}

/// The rules' `from` and `to`, as far as they bear on `client`. Only the kernel has all of `from`.
fn lists_in_force(daemon: &Daemon, client: IpAddr) -> Result<Lists> {
    let views = daemon.filter.explain(client)?.rules;
    let from = views.iter().positions(|view| !view.from_matches);
    let to = (daemon.config.rules.iter().enumerate())
        .filter_map(|(position, rule)| Some((position, rule.to.clone()?.into_iter().collect())));
    Ok(Lists {
        from: from.map(|position| (position, AddressSet::default())).collect(),
        to: to.collect(),
        ..Lists::default()
    })
}

/// The rule that judges the packets of the established `connection`.
fn judging_rule<'a>(
    SshConnection { client, server }: SshConnection,
    policy: &'a Policy,
    lists: &Lists,
) -> Option<&'a Rule> {
    let has_port = |ranges: &[RangeInclusive<u16>], port| {
        ranges.is_empty() || ranges.iter().any(|range| range.contains(&port))
    };
    let holds = |sets: &[(usize, AddressSet)], position, address| {
        sets.iter().filter(|(rule, _)| *rule == position).all(|(_, set)| set.contains(address))
    };
    let judges = |&(position, rule): &(usize, &Rule)| {
        let matches = &rule.matches;
        !rule.dry_run
            && matches.protocol.is_none_or(|protocol| protocol == Protocol::TCP)
            && has_port(&matches.ports, server.port())
            && has_port(&matches.source_ports, client.port())
            && matches.syn != Some(true)
            && matches.fragment != Some(true)
            && holds(&lists.from, position, client.ip())
            && holds(&lists.to, position, server.ip())
    };
    policy.rules.iter().enumerate().find(judges).map(|(_, rule)| rule)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use ratelimit_policy::{
        clock,
        config::{Config, Flags},
        lists,
        lists::Occasion,
        model::HostFacts,
        resolve::Inputs,
        store::Changes,
    };

    use super::*;

    #[test]
    fn finds_the_rule_that_judges_the_connection() {
        let connection = SshConnection {
            client: "203.0.113.7:50000".parse().unwrap(),
            server: "192.0.2.1:22".parse().unwrap(),
        };
        for (conditions, expected) in [
            ("protocol = 'tcp'\nports = [22]", "block"),
            ("from = ['203.0.113.0/24']\nto = ['192.0.2.1']", "block"),
            ("protocol = 'tcp'\nports = [23]", "default"),
            ("protocol = 'udp'", "default"),
            ("protocol = 'tcp'\nsyn = true", "default"),
            ("protocol = 'tcp'\ndry_run = true", "default"),
            ("from = ['198.51.100.0/24']", "default"),
        ] {
            let text = format!("[[rule]]\nname = 'block'\naction = 'drop'\n{conditions}");
            let config = Config::parse(&text, Path::new("/c.toml"), &Flags::default()).unwrap();
            let (host, none) = (HostFacts::default(), Changes::default());
            let lists = lists::load(&config, &host, Occasion::Check).unwrap().lists;
            let inputs = Inputs { config: &config, fleet: &none, local: &none, host: &host };
            let policy = inputs.policy(clock::now());
            let rule = judging_rule(connection, &policy, &lists).unwrap();
            assert_eq!(rule.name, expected, "{conditions}");
        }
    }
}
