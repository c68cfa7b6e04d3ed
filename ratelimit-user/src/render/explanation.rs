//! What `explain` prints.

use std::fmt;

use ratelimit_api::report::{ExplainedRule, Explanation, Tokens};
use ratelimit_policy::{
    lists::ListRole,
    model::{Access, Action, ListedEntry, ListedOverride},
};

use super::{Render, listing::given, text};

fn verdict(explanation: &Explanation) -> &'static str {
    match (explanation.access, &explanation.ban) {
        (Some(Access::Allow), _) => "is allowed: none of its packets is dropped",
        (Some(Access::Deny), _) => "is denied: all its packets are dropped",
        (None, Some(_)) => "is banned: its packets are dropped on every port",
        (None, None) => "is judged by the first of these rules that a packet matches",
    }
}

fn for_how_long(ends_in: Option<u64>) -> String {
    ends_in.map(|left| format!(", for {}", text::seconds(left))).unwrap_or_default()
}

impl Render for ExplainedRule {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dry = if self.dry_run { ", dry run" } else { "" };
        write!(f, "rule {} ({}{dry}): ", self.rule, self.matches)?;
        match self.action {
            Action::Limit => write!(f, "{}", self.limits)?,
            action => write!(f, "{action}")?,
        }
        if let Some(ListedOverride { source, limit, origin, ends_in, .. }) = &self.r#override {
            let (limit, time) = (given(limit), for_how_long(*ends_in));
            write!(f, "\n  override for {source}: {limit} ({origin}{time})")?;
        }
        for (tokens, unit) in [(self.tokens, "packets"), (self.byte_tokens, "bytes")] {
            if let Some(Tokens { left, of }) = tokens {
                write!(f, "\n  tokens: {left} of {of} {unit}, counted as {}", self.counted_as)?;
            }
        }
        if self.passed > 0 || self.dropped > 0 {
            write!(f, "\n  passed {}, dropped {}", self.passed, self.dropped)?;
            self.reason.iter().try_for_each(|reason| write!(f, " (last reason: {reason})"))?;
        }
        f.write_str(if self.on_probation {
            "\n  on probation: not yet in the main table"
        } else {
            ""
        })
    }
}

impl Render for Explanation {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}.", self.address, verdict(self))?;
        self.location.country.iter().try_for_each(|country| write!(f, "\ncountry {country}"))?;
        self.location.network().iter().try_for_each(|network| write!(f, "\nnetwork {network}"))?;
        for ListedEntry { source, access, tag, origin, ends_in } in &self.entries {
            let tag = tag.as_ref().map(|tag| format!(", tag {tag}")).unwrap_or_default();
            write!(f, "\n{access} {source} ({origin}{tag}{})", for_how_long(*ends_in))?;
        }
        for list in &self.lists {
            let kind = if matches!(list.role, ListRole::Allow { .. }) { "allow" } else { "deny" };
            write!(f, "\nin the {kind} list {}", list.name())?;
        }
        self.ban.iter().try_for_each(|ban| write!(f, "\n{ban}"))?;
        if self.dropped_whole > 0 {
            write!(f, "\ndropped {} while denied or banned", self.dropped_whole)?;
        }
        self.rules.iter().try_for_each(|rule| write!(f, "\n{}", rule.text()))?;
        f.write_str(if self.dry_run { "\nThis is a dry run: drops are only counted." } else { "" })
    }
}
