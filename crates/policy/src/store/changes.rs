//! Limits and entries that were set by commands.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};

use super::{Setting, Target};
use crate::{
    clock::Moment,
    config::Config,
    model::{EntryKey, MAX_ENTRIES},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    /// The most recently set is last.
    pub(crate) limits: Vec<LimitChange>,
    /// Each with its expiry.
    pub(crate) entries: BTreeMap<EntryKey, Moment>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LimitChange {
    pub target: Target,
    /// The configuration's values for the target when this was set. They show whether the file was
    /// edited later.
    pub base: Setting,
    pub permanent: Setting,
    /// Takes precedence over `permanent` until it expires.
    pub timed: Option<(Setting, Moment)>,
}

impl Changes {
    /// Builds changes from what [`Changes::settings`] and [`Changes::entries`] return. The settings
    /// of one target must be next to each other.
    pub fn of(
        settings: &[(&Target, Setting, Moment)],
        entries: impl IntoIterator<Item = (EntryKey, Moment)>,
    ) -> Self {
        let limits = settings.chunk_by(|a, b| a.0 == b.0).map(|own| {
            let find =
                |is_permanent: bool| own.iter().find(|it| (it.2 == Moment::NEVER) == is_permanent);
            LimitChange {
                target: own[0].0.clone(),
                base: Setting::default(),
                permanent: find(true).map(|it| it.1).unwrap_or_default(),
                timed: find(false).map(|it| (it.1, it.2)),
            }
        });
        Self { limits: limits.collect(), entries: entries.into_iter().collect() }
    }

    /// The unexpired settings with their expiries. If a target has two, the timed one comes last.
    pub fn settings(&self, now: Moment) -> impl Iterator<Item = (&Target, Setting, Moment)> {
        self.limits.iter().flat_map(move |change| {
            ([(change.permanent, Moment::NEVER)].into_iter().chain(change.timed))
                .filter(move |(setting, until)| !setting.is_empty() && now < *until)
                .map(|(setting, until)| (&change.target, setting, until))
        })
    }

    /// The unexpired allows and denies with their expiries.
    pub fn entries(&self, now: Moment) -> impl Iterator<Item = (&EntryKey, Moment)> {
        self.entries.iter().map(|(key, until)| (key, *until)).filter(move |entry| now < entry.1)
    }

    /// Adds an entry, or gives it a new expiry.
    pub fn put_entry(&mut self, key: EntryKey, until: Moment) {
        self.entries.insert(key, until);
    }

    /// Merges `setting` into the target's settings without checking it. A target has only one timed
    /// setting, so a second one is merged into the first and replaces its expiry.
    pub fn put_setting(&mut self, target: Target, setting: Setting, until: Moment, base: Setting) {
        let position = self.limits.iter().position(|change| change.target == target);
        let earlier = position.map(|position| self.limits.remove(position));
        let (mut permanent, mut timed) =
            earlier.map(|e| (e.permanent, e.timed)).unwrap_or_default();
        if until == Moment::NEVER {
            permanent = setting.over(&permanent);
            timed = timed.map(|(timed, expiry)| (timed.without(&setting), expiry));
        } else {
            timed = Some((setting.over(&timed.unwrap_or_default().0), until));
        }
        self.limits.push(LimitChange { target, base, permanent, timed });
    }

    /// Removes what has expired, and each value that was edited in the file or flags after it was
    /// set. Call it whenever a configuration is loaded. Returns a line for each value that an edit
    /// has replaced.
    pub fn reconcile(&mut self, config: &Config, now: Moment) -> Vec<String> {
        self.remove_expired(now);
        let (configured, known) = (configured_settings(config), config.override_check());
        let mut replaced = Vec::new();
        for change in &mut self.limits {
            // A rule that is gone may come back unchanged.
            if change.target.rule().is_some_and(|name| !known.has_limiting_rule(name)) {
                continue;
            }
            let base = configured.get(&change.target).copied().unwrap_or_default();
            let timed = change.timed.as_mut().map(|(setting, _)| setting);
            for setting in [&mut change.permanent].into_iter().chain(timed) {
                let kept = setting.unchanged_between(&change.base, &base);
                if kept != *setting {
                    let (target, lost) = (&change.target, setting.without(&kept));
                    replaced.push(format!("{target}: the new configuration replaces {lost}"));
                    *setting = kept;
                }
            }
            change.base = base;
        }
        self.remove_expired(now);
        replaced
    }

    pub fn remove_expired(&mut self, now: Moment) {
        self.entries.retain(|_, until| now < *until);
        self.limits.retain_mut(|change| {
            change.timed.take_if(|(setting, until)| *until <= now || setting.is_empty());
            change.timed.is_some() || !change.permanent.is_empty()
        });
    }

    pub(crate) fn has_expiries(&self) -> bool {
        self.limits.iter().any(|change| change.timed.is_some())
            || self.entries.values().any(|until| *until != Moment::NEVER)
    }

    /// Fails if there are more than [`MAX_ENTRIES`].
    pub(crate) fn check_size(&self) -> Result<()> {
        check_count(self.count())
    }

    pub(crate) fn count(&self) -> usize {
        self.limits.len() + self.entries.len()
    }
}

/// The values that the configuration gives for each target.
pub(crate) fn configured_settings(config: &Config) -> HashMap<Target, Setting> {
    let rules = config.rules.iter().filter_map(|config| {
        Some((Target::Rule { rule: config.rule.name.parse().ok()? }, config.rule.limits.into()))
    });
    let overrides = config.overrides.iter().map(|entry| {
        let rule = entry.rule.as_ref().and_then(|name| name.parse().ok());
        let setting = Setting { limit: entry.limit, total: None };
        (Target::Source { source: entry.source.into(), rule }, setting)
    });
    rules.chain(overrides).collect()
}

pub(crate) fn check_count(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_ENTRIES,
        "at most {MAX_ENTRIES} entries can be set; unset some, or put them in a list file"
    );
    Ok(())
}
