//! The configuration file and the flags of `run`.

mod build;
mod fleet;
mod list;
mod problem;
mod raw;
mod rule;
#[cfg(test)]
mod tests;
mod transfers;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
pub use fleet::{FleetConfig, FleetUrl};
pub use list::{Condition, GeoSelection, Key, ListConfig, ListFile, Selection};

use crate::{
    files,
    model::{Access, Action, EntryKey, Limit, Origin, Override, OverrideCheck, Rule},
    value::{Mode, Source, printable, quoted},
};

/// Read if it exists and no other file is named.
pub const DEFAULT_PATH: &str = "/etc/ratelimit/config.toml";
const MAX_BYTES: u64 = 16 << 20;

/// The flags of `run`, which override the file's values.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub interfaces: Vec<String>,
    /// For the rule `default`.
    pub limit: Limit,
    pub dry_run: bool,
    pub mode: Option<Mode>,
    pub metrics: Option<SocketAddr>,
}

/// A valid configuration, with the flags applied and every default filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The file that was read, if any.
    pub path: Option<PathBuf>,
    pub interfaces: Vec<String>,
    pub mode: Mode,
    pub metrics: Option<SocketAddr>,
    /// Who may use the control socket, besides root.
    pub group: Option<String>,
    pub max_sources: u32,
    pub dry_run: bool,
    pub exempt_own_connections: bool,
    pub nat64_prefixes: Vec<ipnet::Ipv6Net>,
    /// In the order in which they are tried. The last is `default`.
    pub rules: Vec<RuleConfig>,
    pub overrides: Vec<Override>,
    pub allow: ListConfig,
    pub deny: ListConfig,
    /// Absolute.
    pub geo_files: Vec<PathBuf>,
    pub fleet: Option<FleetConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RuleConfig {
    pub rule: Rule,
    pub from: Option<ListConfig>,
    pub to: Option<Vec<Source>>,
    /// Where the rule's limits come from.
    pub origin: Origin,
}

impl Config {
    /// Reads `named`, or else [`DEFAULT_PATH`] if that exists. Does not read the lists.
    pub fn load(named: Option<&Path>, flags: &Flags) -> Result<Self> {
        let path = named.unwrap_or(Path::new(DEFAULT_PATH));
        if named.is_none() && matches!(path.try_exists(), Ok(false)) {
            return Self::from_flags(flags);
        }
        let text = files::text::read(path, MAX_BYTES).with_context(|| {
            format!("cannot read the configuration {}", printable(path.display()))
        })?;
        // A full disk or a failed template leaves such a file, and it would remove all protection.
        ensure!(
            !text.trim().is_empty(),
            "the configuration {} is empty; if that is meant, put a comment in it",
            printable(path.display())
        );
        Self::parse(&text, &std::path::absolute(path)?, flags)
    }

    /// The configuration of `flags` alone.
    pub fn from_flags(flags: &Flags) -> Result<Self> {
        build::config(raw::File::default(), None, flags).map_err(problem::Problem::into_error)
    }

    /// Parses `text` as the content of the file at `path`.
    pub fn parse(text: &str, path: &Path, flags: &Flags) -> Result<Self> {
        toml::from_str(text)
            .map_err(problem::Problem::from)
            .and_then(|file| build::config(file, Some(path), flags))
            .map_err(|problem| problem.locate(path, text))
    }

    /// The `sources` of `[allow]` and `[deny]`.
    pub fn written_entries(&self) -> impl Iterator<Item = EntryKey> {
        [(Access::Allow, &self.allow), (Access::Deny, &self.deny)].into_iter().flat_map(
            |(access, list)| {
                list.sources.iter().map(move |&source| EntryKey { source, access, tag: None })
            },
        )
    }

    pub(crate) fn override_check(&self) -> OverrideCheck<'_> {
        OverrideCheck::new(self.rules.iter().map(|config| &config.rule))
    }

    /// The rule `name`, if it is one that has limits.
    pub fn limiting_rule(&self, name: &str) -> Result<&Rule> {
        let rules = || self.rules.iter().map(|config| &config.rule);
        let Some(rule) = rules().find(|rule| rule.name == name) else {
            let names: Vec<_> = rules().take(20).map(|rule| &*rule.name).collect();
            let more = if self.rules.len() > names.len() { ", ..." } else { "" };
            bail!("there is no rule {}; the rules are {}{more}", quoted(name), names.join(", "));
        };
        ensure!(
            rule.action == Action::Limit,
            "rule {name} has no limit, since its action is {}; name another rule",
            rule.action
        );
        Ok(rule)
    }
}
