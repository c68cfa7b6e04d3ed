//! Applies the fleet's limits, and then the command line's, on top of the configuration.

use std::collections::HashMap;

use anyhow::Result;
use ipnet::IpNet;

use crate::{
    clock::Moment,
    config::{Config, RuleConfig},
    model::{Limit, Limits, Origin, Override, OverrideCheck, Rule},
    store::{Changes, Setting, Target},
    value::Source,
};

/// The rules and overrides in force, each with the origin of its limits.
pub struct Layered {
    pub rules: Vec<(Rule, Origin)>,
    pub overrides: Vec<(Override, Origin)>,
    /// The settings that are invalid with this configuration, each with the reason.
    pub ignored: Vec<String>,
}

/// One setting from one input.
#[derive(Clone, Copy)]
pub struct SettingLayer<'a> {
    pub target: &'a Target,
    pub setting: Setting,
    pub until: Moment,
    pub origin: Origin,
}

impl SettingLayer<'_> {
    pub(super) fn as_override(&self, source: Source) -> (Override, Origin) {
        let (rule, limit) = (self.target.rule().map(ToString::to_string), self.setting.limit);
        (Override { source: source.net(), rule, limit, until: self.until }, self.origin)
    }
}

impl Layered {
    pub fn new(config: &Config, fleet: &Changes, local: &Changes, now: Moment) -> Self {
        let (mut ignored, known) = (Vec::new(), config.override_check());
        let (mut rule_layers, mut override_layers) = (Vec::new(), Vec::new());
        for (changes, origin) in [(fleet, Origin::Fleet), (local, Origin::CommandLine)] {
            for (target, setting, until) in changes.settings(now) {
                let layer = SettingLayer { target, setting, until, origin };
                let unknown = target.rule().filter(|name| !known.has_limiting_rule(name));
                match (unknown.map(|name| config.limiting_rule(name)), target) {
                    (Some(Err(error)), _) => ignored.push(refusal(target, origin, &error)),
                    (_, Target::Rule { .. }) => rule_layers.push(layer),
                    (_, Target::Source { source, .. }) => override_layers.push((*source, layer)),
                }
            }
        }
        let rules =
            config.rules.iter().map(|base| rule(base, &rule_layers, &mut ignored)).collect();
        let mut layered = Self { rules, overrides: Vec::new(), ignored };
        layered.add_overrides(config, &override_layers);
        layered
    }

    fn add_overrides(&mut self, config: &Config, layers: &[(Source, SettingLayer)]) {
        let written = config.overrides.iter().map(|entry| (entry.clone(), Origin::File));
        let set = layers.iter().map(|(source, layer)| layer.as_override(*source));
        let check = OverrideCheck::new(self.rules.iter().map(|(rule, _)| rule));
        self.overrides = overrides(written.chain(set), &check, &mut self.ignored);
    }

    /// The effective limits of `target` in each of its rules.
    pub fn limits_of(&self, target: &Target) -> Vec<(&str, Limits)> {
        let rules = (self.rules.iter().map(|(rule, _)| rule)).filter(|rule| target.is_in(rule));
        let Target::Source { source, .. } = target else {
            return rules.map(|rule| (&*rule.name, rule.limits_now())).collect();
        };
        let covering: Vec<_> = (self.overrides.iter().map(|(entry, _)| entry))
            .filter(|entry| entry.source.contains(&source.net()))
            .collect();
        let limits = |rule: &Rule| {
            let own = (covering.iter())
                .filter(|entry| entry.applies_in(rule))
                .max_by_key(|entry| entry.source.prefix_len())
                .map_or(Limit::default(), |entry| entry.limit);
            Limits { source: own.inheriting(&rule.limits_now().source), total: None }
        };
        rules.map(|rule| (&*rule.name, limits(rule))).collect()
    }
}

/// Merges each override into the earlier permanent one for its source and rule.
pub(super) fn overrides(
    given: impl Iterator<Item = (Override, Origin)>,
    check: &OverrideCheck,
    ignored: &mut Vec<String>,
) -> Vec<(Override, Origin)> {
    let mut all: Vec<Option<(Override, Origin)>> = Vec::new();
    let mut permanent: HashMap<(IpNet, Option<String>), (usize, Limit)> = HashMap::new();
    for (mut entry, origin) in given {
        let key = (entry.source, entry.rule.clone());
        if let Some((_, earlier)) = permanent.get(&key) {
            entry.limit = entry.limit.over(earlier);
        }
        if let Err(error) = check.check_bounds(&entry) {
            let what = format!("the limit of {}", Source::from(entry.source));
            ignored.push(refusal(what, origin, &error));
            continue;
        }
        if entry.until == Moment::NEVER
            && let Some((replaced, _)) = permanent.insert(key, (all.len(), entry.limit))
        {
            all[replaced] = None;
        }
        all.push(Some((entry, origin)));
    }
    all.into_iter().flatten().collect()
}

pub(super) fn rule(
    base: &RuleConfig,
    layers: &[SettingLayer],
    ignored: &mut Vec<String>,
) -> (Rule, Origin) {
    let (mut rule, mut origin) = (base.rule.clone(), base.origin);
    for layer in layers.iter().filter(|layer| layer.target.is_in(&base.rule)) {
        let next = with_setting(&rule, &layer.setting, layer.until);
        let checked = next.limits_in_turn().try_for_each(|limits| check_limits(&limits));
        match checked {
            Ok(()) => (rule, origin) = (next, layer.origin),
            Err(error) => ignored.push(refusal(layer.target, layer.origin, &error)),
        }
    }
    (rule, origin)
}

/// Applies `setting` to `rule` from now until `expiry`, on top of any timed limits in that time.
fn with_setting(rule: &Rule, setting: &Setting, expiry: Moment) -> Rule {
    let mut rule = rule.clone();
    if expiry == Moment::NEVER {
        rule.limits = setting.applied_to(&rule.limits);
    } else if let Err(at) = rule.timed.binary_search_by_key(&expiry, |(_, until)| *until) {
        let beneath = rule.timed.get(at).map_or(rule.limits, |(limits, _)| *limits);
        rule.timed.insert(at, (beneath, expiry));
    }
    for (limits, _) in rule.timed.iter_mut().filter(|(_, until)| *until <= expiry) {
        *limits = setting.applied_to(limits);
    }
    // An expiry at which nothing changes would only mislead in `list`.
    if matches!(rule.timed[..], [(first, _), (second, _)] if first == second) {
        rule.timed.remove(0);
    }
    rule
}

fn check_limits(limits: &Limits) -> Result<()> {
    limits.source.check_bounds()?;
    limits.total.map_or(Ok(()), |total| Limit::from(total).check_bounds())
}

fn refusal(what: impl std::fmt::Display, origin: Origin, error: &anyhow::Error) -> String {
    format!("{what} ({origin}): {error}")
}
