//! `set`, `allow` and `deny`.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};

use super::{
    AccessOutcome, AccessRequest, RuleOutcome, SetOutcome, SetRequest, coverage::Coverage,
};
use crate::{
    clock,
    clock::Moment,
    config::Config,
    model::{Access, EntryKey},
    resolve::Layered,
    store::{Changes, Setting, Target, check_count, configured_settings},
    value::{Source, Span},
};

/// A full store must not refuse the `allow` that ends a lock-out. This many are taken beyond its
/// limit. A fleet stores them, and a host keeps its own in memory until there is room.
const ALLOW_RESERVE: usize = 50_000;

impl SetRequest {
    pub fn target(&self) -> Result<Target> {
        Ok(match self.source {
            Some(_) if self.total.is_some() => {
                bail!("a total is for all sources of a rule; leave out the source or --total")
            }
            Some(source) => Target::Source { source, rule: self.rule.clone() },
            None => Target::Rule { rule: self.rule.clone().unwrap_or_default() },
        })
    }
}

impl Changes {
    pub fn set(
        &mut self,
        request: &SetRequest,
        config: &Config,
        fleet: &Changes,
        now: Moment,
    ) -> Result<SetOutcome> {
        let setting = Setting { limit: request.limit, total: request.total };
        ensure!(!setting.is_empty(), "nothing to set; give --rate, --burst or another limit");
        let target = request.target()?;
        target.rule().map(|name| config.limiting_rule(name)).transpose()?;

        let mut next = self.clone();
        next.remove_expired(now);
        let until = expiry(request.duration, now);
        let moved = (next.settings(now))
            .find(|(t, _, expiry)| {
                **t == target && *expiry != Moment::NEVER && until != Moment::NEVER
            })
            .map(|(_, earlier, _)| earlier.without(&setting))
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("the earlier temporary {rest} now ends at the same time"));
        let base = configured_settings(config).remove(&target).unwrap_or_default();
        next.put_setting(target.clone(), setting, until, base);
        next.check_size()?;

        let before = Layered::new(config, fleet, self, now);
        let after = Layered::new(config, fleet, &next, now);
        let known: HashSet<_> = before.ignored.iter().collect();
        if let Some(problem) = after.ignored.iter().find(|problem| !known.contains(problem)) {
            bail!("{problem}");
        }
        let rules: Vec<_> = (before.limits_of(&target).into_iter().zip(after.limits_of(&target)))
            .map(|((rule, old), (_, new))| RuleOutcome { rule: rule.to_owned(), old, new })
            .collect();
        let results: Vec<_> = rules.iter().map(|outcome| outcome.new.source).collect();
        request.limit.validate_among(&results)?;

        let allowed = request.source.map(|source| next.still_allowed(&[source], config, now));
        let tcp = rules.iter().filter_map(|it| config.tcp_note(&it.rule, &it.new));
        let notes = tcp.chain(moved).chain(allowed.into_iter().flatten()).collect();
        *self = next;
        Ok(SetOutcome { scope: scope(&target), rules, duration: request.duration, notes })
    }

    /// `allow` or `deny`. Repeating an entry gives it the new expiry.
    pub fn add(
        &mut self,
        request: &AccessRequest,
        config: &Config,
        now: Moment,
    ) -> Result<AccessOutcome> {
        let AccessRequest { access, ref sources, ref tag, duration } = *request;
        let keys = sources.iter().map(|&source| EntryKey { source, access, tag: tag.clone() });
        let keys: BTreeSet<_> = keys.collect();
        self.remove_expired(now);
        let new = keys.iter().filter(|key| !self.entries.contains_key(key)).count();
        let reserve = if access == Access::Allow { ALLOW_RESERVE } else { 0 };
        check_count((self.count() + new).saturating_sub(reserve))?;
        keys.into_iter().for_each(|key| self.put_entry(key, expiry(duration, now)));
        let notes = match access {
            Access::Allow => Vec::new(),
            Access::Deny => self.still_allowed(sources, config, now),
        };
        Ok(AccessOutcome { request: request.clone(), notes })
    }

    /// A note for each of `sources` that lies wholly within an allow.
    fn still_allowed(&self, sources: &[Source], config: &Config, now: Moment) -> Vec<String> {
        let set = self.entries(now).map(|(key, _)| key).filter(|key| key.access == Access::Allow);
        let written = config.written_entries().filter(|key| key.access == Access::Allow);
        let allows: Coverage =
            set.cloned().chain(written).map(|key| (key.source, key.to_string())).collect();
        let note = |&source| {
            allows
                .covering(source)
                .next()
                .map(|allow| format!("{source} still passes: {allow} wins"))
        };
        sources.iter().filter_map(note).collect()
    }
}

fn expiry(duration: Option<Span>, now: Moment) -> Moment {
    duration.map_or(Moment::NEVER, |span| Moment(now.0.saturating_add(clock::nanos(span.0))))
}

fn scope(target: &Target) -> String {
    match target.source().map(Source::net) {
        Some(net) if net.prefix_len() == net.max_prefix_len() => target.to_string(),
        _ => format!("each source in {target}"),
    }
}
