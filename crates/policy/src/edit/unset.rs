//! `unset`.

use std::collections::HashSet;

use anyhow::Result;

use super::{Missing, UnsetOutcome, UnsetRequest, coverage::Coverage};
use crate::{
    clock::Moment,
    config::Config,
    model::EntryKey,
    store::{Changes, Target},
    value::{RuleName, Source, Tag},
};

impl Changes {
    /// Finding nothing is no error here, since the caller may still lift a ban.
    pub fn unset(
        &mut self,
        request: &UnsetRequest,
        config: &Config,
        now: Moment,
    ) -> Result<UnsetOutcome> {
        // A limit can still be removed after its rule has left the configuration.
        if let UnsetRequest::Rule(name) | UnsetRequest::Sources { rule: Some(name), .. } = request
            && !self.limits.iter().any(|change| change.target.rule() == Some(name))
        {
            config.limiting_rule(name)?;
        }
        self.remove_expired(now);
        let (removed, nothing) = match request {
            UnsetRequest::Sources { sources, tag, rule } => {
                return Ok(self.unset_sources(sources, tag.as_ref(), rule.as_ref(), config, now));
            }
            UnsetRequest::Rule(rule) => (
                self.remove(|target| *target == Target::Rule { rule: rule.clone() }, |_| false),
                format!("nothing was set for rule {rule}; it has the limits of the configuration"),
            ),
            UnsetRequest::Tag(tag) => (
                self.remove(|_| false, |key| key.tag.as_ref() == Some(tag)),
                format!("no entry has the tag {tag}"),
            ),
            UnsetRequest::All => {
                (self.remove(|_| true, |_| true), "nothing was set from the command line".into())
            }
        };
        Ok(UnsetOutcome {
            missing: Vec::from_iter(
                removed.is_empty().then_some(Missing { source: None, message: nothing }),
            ),
            removed: removed.into_iter().map(|(_, what)| what).collect(),
            notes: Vec::new(),
        })
    }

    fn unset_sources(
        &mut self,
        sources: &[Source],
        tag: Option<&Tag>,
        rule: Option<&RuleName>,
        config: &Config,
        now: Moment,
    ) -> UnsetOutcome {
        let asked: HashSet<_> = sources.iter().copied().collect();
        let everything = tag.is_none() && rule.is_none();
        let removed = self.remove(
            |target| {
                target.source().is_some_and(|source| asked.contains(&source))
                    && (everything || rule.is_some() && target.rule() == rule)
            },
            |key| {
                asked.contains(&key.source)
                    && (everything || tag.is_some() && key.tag.as_ref() == tag)
            },
        );
        let found: HashSet<_> = removed.iter().filter_map(|(source, _)| *source).collect();
        let remaining = self.remaining(config, now);
        let removed = removed.into_iter().map(|(_, what)| what).collect();
        let mut outcome = UnsetOutcome { removed, ..UnsetOutcome::default() };
        for &source in sources {
            let rest = remaining.covering(source).map(|what| format!("still in force: {what}"));
            if found.contains(&source) {
                outcome.notes.extend(rest);
                continue;
            }
            let tag = tag.map(|tag| format!(" with tag {tag}")).unwrap_or_default();
            let rule = rule.map(|rule| format!(" in rule {rule}")).unwrap_or_default();
            let nothing = format!("nothing was set for {source}{tag}{rule}");
            let message = [nothing].into_iter().chain(rest).collect::<Vec<_>>().join("; ");
            outcome.missing.push(Missing { source: Some(source), message });
        }
        outcome
    }

    /// Returns the source and a description of each thing removed.
    fn remove(
        &mut self,
        limit: impl Fn(&Target) -> bool,
        entry: impl Fn(&EntryKey) -> bool,
    ) -> Vec<(Option<Source>, String)> {
        let limits = (self.limits.extract_if(.., |change| limit(&change.target)))
            .map(|change| (change.target.source(), format!("the limit set for {}", change.target)));
        let entries = (self.entries.extract_if(.., |key, _| entry(key)))
            .map(|(key, _)| (Some(key.source), key.to_string()));
        limits.chain(entries).collect()
    }

    fn remaining(&self, config: &Config, now: Moment) -> Coverage {
        let in_file = |what: String| format!("{what} in the configuration (edit it and reload)");
        let entries = self.entries(now).map(|(key, _)| (key.source, key.to_string()));
        let limits = (self.limits.iter()).filter_map(|change| {
            Some((change.target.source()?, format!("the limit set for {}", change.target)))
        });
        let written = config.written_entries().map(|key| (key.source, in_file(key.to_string())));
        let overrides = (config.overrides.iter().map(|entry| Source::from(entry.source)))
            .map(|source| (source, in_file(format!("the override for {source}"))));
        entries.chain(limits).chain(written).chain(overrides).collect()
    }
}
