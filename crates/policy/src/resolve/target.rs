//! Resolves the settings of one rule or source, in a time that does not grow with the others.

use std::collections::HashMap;

use ipnet::IpNet;
use itertools::Itertools;

use super::layers::{self, SettingLayer};
use crate::{
    config::Config,
    model::{Origin, Override, OverrideCheck, Rule},
    store::Target,
};

/// Its methods take the settings of one target, the fleet's first.
pub struct TargetResolver<'a> {
    config: &'a Config,
    written: HashMap<(IpNet, Option<&'a str>), Vec<&'a Override>>,
    check: OverrideCheck<'a>,
}

impl<'a> TargetResolver<'a> {
    /// Overrides inherit from `rules`.
    pub fn new(config: &'a Config, rules: &'a [Rule]) -> Self {
        let written =
            config.overrides.iter().into_group_map_by(|it| (it.source, it.rule.as_deref()));
        Self { config, written, check: OverrideCheck::new(rules) }
    }

    /// The rule that `target` names with its position, if there is one.
    pub fn rule(&self, target: &Target, settings: &[SettingLayer]) -> Option<(usize, Rule)> {
        let (position, base) =
            self.config.rules.iter().find_position(|it| target.is_in(&it.rule))?;
        Some((position, layers::rule(base, settings, &mut Vec::new()).0))
    }

    /// All overrides for `target`, including the file's.
    pub fn overrides(&self, target: &Target, settings: &[SettingLayer]) -> Vec<Override> {
        let rule = target.rule().map(|name| &**name);
        let is_known = rule.is_none_or(|name| self.check.has_limiting_rule(name));
        let Some(source) = target.source().filter(|_| is_known) else { return Vec::new() };
        let written = self.written.get(&(source.net(), rule)).into_iter().flatten();
        let given = (written.map(|&it| (it.clone(), Origin::File)))
            .chain(settings.iter().map(|it| it.as_override(source)));
        layers::overrides(given, &self.check, &mut Vec::new()).into_iter().map(|it| it.0).collect()
    }
}
