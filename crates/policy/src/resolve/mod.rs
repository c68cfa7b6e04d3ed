//! Resolves the configuration, the fleet's changes and the local changes into one policy.

mod layers;
mod target;

pub(crate) use self::layers::Layered;
pub use self::{layers::SettingLayer, target::TargetResolver};
use crate::{
    clock::Moment,
    config::{Config, RuleConfig},
    model::{
        Access, Entry, EntryKey, HostFacts, Limits, ListedEntry, ListedOverride, ListedRule,
        Listing, Origin, OwnAddresses, Policy,
    },
    store::{Changes, Target},
    value::Source,
};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The file, with the flags applied.
    pub config: &'a Config,
    pub fleet: &'a Changes,
    /// Reconciled with `config`: see [`Changes::reconcile`].
    pub local: &'a Changes,
    pub host: &'a HostFacts,
}

impl Inputs<'_> {
    /// Never fails. A stored or fleet setting that is invalid with this configuration is left out,
    /// and named in [`Listing::ignored`].
    pub fn policy(&self, now: Moment) -> Policy {
        let layered = Layered::new(self.config, self.fleet, self.local, now);
        let entries = (self.entries(now, &mut Vec::new()).into_iter())
            .map(|(key, until, _)| Entry { source: key.source.net(), access: key.access, until });
        Policy {
            rules: layered.rules.into_iter().map(|(rule, _)| rule).collect(),
            overrides: layered.overrides.into_iter().map(|(entry, _)| entry).collect(),
            entries: entries.collect(),
            dry_run: self.config.dry_run,
            exempt_own_connections: self.config.exempt_own_connections,
            gateways: self.host.gateways.clone(),
            tunnel_peers: self.host.tunnel_peers.clone(),
            nat64_prefixes: self.config.nat64_prefixes.clone(),
        }
    }

    /// The effective limits of `target` in each of its rules.
    pub fn limits_of(&self, target: &Target, now: Moment) -> Vec<Limits> {
        let layered = Layered::new(self.config, self.fleet, self.local, now);
        layered.limits_of(target).into_iter().map(|(_, limits)| limits).collect()
    }

    pub fn listing(&self, now: Moment) -> Listing {
        let Layered { rules, overrides, mut ignored } =
            Layered::new(self.config, self.fleet, self.local, now);
        let ends_in = |expiry: Moment| {
            (expiry != Moment::NEVER)
                .then(|| expiry.0.saturating_sub(now.0).div_ceil(1_000_000_000))
        };
        let rules = rules.into_iter().zip(&self.config.rules);
        let rules = rules.map(|((rule, origin), config)| ListedRule {
            matches: conditions(config),
            action: rule.action,
            limits: rule.limits_now(),
            origin,
            ends_in: rule.timed.first().and_then(|(_, expiry)| ends_in(*expiry)),
            afterwards: rule.limits_afterwards(),
            per: rule.per,
            network: rule.network,
            ban: rule.ban.map(|ban| ban.to_string()),
            new_sources: rule.new_sources,
            dry_run: rule.dry_run,
            name: rule.name,
        });
        let overrides = overrides.into_iter().map(|(entry, origin)| ListedOverride {
            source: entry.source.into(),
            rule: entry.rule,
            limit: entry.limit,
            origin,
            ends_in: ends_in(entry.until),
        });
        let written = self.config.written_entries().map(|key| (key, Moment::NEVER, Origin::File));
        let set = self.entries(now, &mut ignored);
        let set = set.into_iter().map(|(key, until, origin)| (key.clone(), until, origin));
        let entries =
            written.chain(set).map(|(EntryKey { source, access, tag }, until, origin)| {
                ListedEntry { source, access, tag, origin, ends_in: ends_in(until) }
            });
        Listing {
            rules: rules.collect(),
            overrides: overrides.collect(),
            entries: entries.collect(),
            ignored,
        }
    }

    fn entries(&self, now: Moment, ignored: &mut Vec<String>) -> Vec<(&EntryKey, Moment, Origin)> {
        let own = OwnAddresses::of(self.host);
        let mut entries = Vec::new();
        for (key, until) in self.fleet.entries(now) {
            match own.objection(key.source.into()).filter(|_| key.access == Access::Deny) {
                Some(objection) => ignored.push(format!("{key} (fleet): {objection}")),
                None => entries.push((key, until, Origin::Fleet)),
            }
        }
        entries.extend(
            self.local.entries(now).map(|(key, expiry)| (key, expiry, Origin::CommandLine)),
        );
        entries
    }
}

fn conditions(config: &RuleConfig) -> String {
    let mut conditions = config.rule.matches.conditions();
    if let Some(from) = &config.from {
        conditions.push(format!("from {}", from.parts().collect::<Vec<_>>().join(",")));
    }
    if let Some(to) = &config.to {
        let to: Vec<_> = to.iter().map(Source::to_string).collect();
        conditions.push(format!("to {}", to.join(",")));
    }
    if conditions.is_empty() { "everything".to_owned() } else { conditions.join(" ") }
}
