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
    /// With their ends.
    pub(crate) entries: BTreeMap<EntryKey, Moment>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LimitChange {
    pub target: Target,
    /// What the configuration said about the target, so that a later edit can be noticed.
    pub base: Setting,
    pub lasting: Setting,
    /// Lies over `lasting` until its end.
    pub timed: Option<(Setting, Moment)>,
}

impl Changes {
    /// The reverse of [`Changes::settings`] and [`Changes::entries`]. The settings of one target
    /// must be next to each other.
    pub fn of(
        settings: &[(&Target, Setting, Moment)],
        entries: impl IntoIterator<Item = (EntryKey, Moment)>,
    ) -> Self {
        let limits = settings.chunk_by(|a, b| a.0 == b.0).map(|own| {
            let find = |lasts: bool| own.iter().find(|it| (it.2 == Moment::NEVER) == lasts);
            LimitChange {
                target: own[0].0.clone(),
                base: Setting::default(),
                lasting: find(true).map(|it| it.1).unwrap_or_default(),
                timed: find(false).map(|it| (it.1, it.2)),
            }
        });
        Self { limits: limits.collect(), entries: entries.into_iter().collect() }
    }

    /// The settings in force with their ends. Of two for one target, the timed one comes last.
    pub fn settings(&self, now: Moment) -> impl Iterator<Item = (&Target, Setting, Moment)> {
        self.limits.iter().flat_map(move |change| {
            ([(change.lasting, Moment::NEVER)].into_iter().chain(change.timed))
                .filter(move |(setting, until)| !setting.is_empty() && now < *until)
                .map(|(setting, until)| (&change.target, setting, until))
        })
    }

    /// The allows and denies in force with their ends.
    pub fn entries(&self, now: Moment) -> impl Iterator<Item = (&EntryKey, Moment)> {
        self.entries.iter().map(|(key, until)| (key, *until)).filter(move |entry| now < entry.1)
    }

    /// Adds an entry, or gives it a new end.
    pub fn put_entry(&mut self, key: EntryKey, until: Moment) {
        self.entries.insert(key, until);
    }

    /// Lays `setting` over what `target` has, unchecked. A target has one timed setting, so a
    /// second one adds its values to the first and moves the end.
    pub fn put_setting(&mut self, target: Target, setting: Setting, until: Moment, base: Setting) {
        let position = self.limits.iter().position(|change| change.target == target);
        let earlier = position.map(|position| self.limits.remove(position));
        let (mut lasting, mut timed) = earlier.map(|e| (e.lasting, e.timed)).unwrap_or_default();
        if until == Moment::NEVER {
            lasting = setting.over(&lasting);
            timed = timed.map(|(timed, end)| (timed.without(&setting), end));
        } else {
            timed = Some((setting.over(&timed.unwrap_or_default().0), until));
        }
        self.limits.push(LimitChange { target, base, lasting, timed });
    }

    /// Forgets what has ended, and what a later edit of the file or flags has replaced. Call it
    /// whenever a configuration is loaded; if it returns any lines, log them and save.
    pub fn reconcile(&mut self, config: &Config, now: Moment) -> Vec<String> {
        self.forget_ended(now);
        let (bases, known) = (bases(config), config.override_check());
        let mut replaced = Vec::new();
        for change in &mut self.limits {
            // A rule that is gone may come back unchanged.
            if change.target.rule().is_some_and(|name| !known.has_limiting_rule(name)) {
                continue;
            }
            let base = bases.get(&change.target).copied().unwrap_or_default();
            let timed = change.timed.as_mut().map(|(setting, _)| setting);
            for setting in [&mut change.lasting].into_iter().chain(timed) {
                let kept = setting.unedited(&change.base, &base);
                if kept != *setting {
                    let (target, lost) = (&change.target, setting.without(&kept));
                    replaced.push(format!("{target}: the new configuration replaces {lost}"));
                    *setting = kept;
                }
            }
            change.base = base;
        }
        self.forget_ended(now);
        replaced
    }

    pub fn forget_ended(&mut self, now: Moment) {
        self.entries.retain(|_, until| now < *until);
        self.limits.retain_mut(|change| {
            change.timed.take_if(|(setting, until)| *until <= now || setting.is_empty());
            change.timed.is_some() || !change.lasting.is_empty()
        });
    }

    pub(crate) fn has_ends(&self) -> bool {
        self.limits.iter().any(|change| change.timed.is_some())
            || self.entries.values().any(|until| *until != Moment::NEVER)
    }

    /// Fails if there are more than [`MAX_ENTRIES`].
    pub fn check_size(&self) -> Result<()> {
        check_count(self.count())
    }

    pub(crate) fn count(&self) -> usize {
        self.limits.len() + self.entries.len()
    }
}

/// What the configuration says about each target.
pub(crate) fn bases(config: &Config) -> HashMap<Target, Setting> {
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
