//! The requests of `set`, `allow`, `deny` and `unset`, and their results.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Access, EntryKey, Limit, Limits},
    value::{Rate, RuleName, Source, Span, Tag},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SetRequest {
    /// With a source, the limit is an override.
    pub source: Option<Source>,
    /// `None` means the rule `default`, or for an override every rule.
    pub rule: Option<RuleName>,
    pub limit: Limit,
    pub total: Option<Rate>,
    pub duration: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetOutcome {
    /// What was changed, in words.
    pub scope: String,
    /// One for each rule in the scope.
    pub rules: Vec<RuleOutcome>,
    pub duration: Option<Span>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleOutcome {
    pub rule: String,
    pub old: Limits,
    pub new: Limits,
}

/// `allow` or `deny`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessRequest {
    pub access: Access,
    pub sources: Vec<Source>,
    pub tag: Option<Tag>,
    pub duration: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessOutcome {
    #[serde(flatten)]
    pub request: AccessRequest,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnsetRequest {
    /// With a tag, removes only the entries with that tag. With a rule, only the override in that
    /// rule. With neither, everything that was set for exactly these sources.
    Sources {
        sources: Vec<Source>,
        tag: Option<Tag>,
        rule: Option<RuleName>,
    },
    /// The rule's own limits; its overrides stay.
    Rule(RuleName),
    /// Every `allow` and `deny` with this tag.
    Tag(Tag),
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnsetOutcome {
    /// Each thing removed, in words.
    pub removed: Vec<String>,
    /// What was asked for and not found.
    pub missing: Vec<Missing>,
    /// What still applies to a source for which something was removed.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missing {
    pub source: Option<Source>,
    pub message: String,
}

fn for_how_long(duration: Option<Span>) -> String {
    duration.map(|duration| format!(" for {duration}")).unwrap_or_default()
}

fn write_lines(f: &mut fmt::Formatter, lines: impl Iterator<Item = String>) -> fmt::Result {
    f.write_str(&lines.collect::<Vec<_>>().join("\n"))
}

impl fmt::Display for SetOutcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}:", self.scope, for_how_long(self.duration))?;
        match &self.rules[..] {
            [only] => write!(f, " {} -> {}", only.old, only.new)?,
            rules => {
                for RuleOutcome { rule, old, new } in rules {
                    write!(f, "\n  {rule}: {old} -> {new}")?;
                }
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

impl fmt::Display for AccessOutcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let AccessRequest { access, sources, tag, duration } = &self.request;
        let added = sources.iter().map(|&source| {
            let entry = EntryKey { source, access: *access, tag: tag.clone() };
            format!("{entry}{}", for_how_long(*duration))
        });
        write_lines(f, added.chain(self.notes.iter().cloned()))
    }
}

impl fmt::Display for UnsetOutcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let removed = self.removed.iter().map(|what| format!("removed {what}"));
        let missing = self.missing.iter().map(|missing| missing.message.clone());
        write_lines(f, removed.chain(missing).chain(self.notes.iter().cloned()))
    }
}
