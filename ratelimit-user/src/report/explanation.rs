//! What applies to one source, and what became of its packets.

use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::{BanRow, listing::given, text};
use crate::{
    kernel::{self, RuleView},
    lists::{ListReport, ListRole},
    policy::{Access, Action, Limits, ListedEntry, ListedOverride, ListedRule, Listing},
    value::Source,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub address: IpAddr,
    /// What `allow` and `deny` come to.
    pub access: Option<Access>,
    pub entries: Vec<ListedEntry>,
    /// The first allow file and the first deny file that hold the address.
    pub lists: Vec<ListReport>,
    pub ban: Option<BanRow>,
    /// Packets dropped because the source was denied or banned.
    pub dropped_whole: u64,
    /// Those that can match its packets, in order of decision.
    pub rules: Vec<RuleStanding>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleStanding {
    pub rule: String,
    pub matches: String,
    pub action: Action,
    /// For this source.
    pub limits: Limits,
    pub r#override: Option<ListedOverride>,
    /// The addresses that share its bucket.
    pub counted_as: Source,
    pub tokens: Option<Tokens>,
    pub byte_tokens: Option<Tokens>,
    pub passed: u64,
    pub dropped: u64,
    /// Of the last drop.
    pub reason: Option<String>,
    /// It was let in during a flood.
    pub on_probation: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tokens {
    pub left: u64,
    pub of: u64,
}

impl Explanation {
    pub fn new(
        address: IpAddr,
        seen: kernel::Explanation,
        listing: Listing,
        lists: &[ListReport],
        dry_run: bool,
    ) -> Self {
        let listing = listing.about(address);
        let roles = [
            seen.allowed_by.map(|position| ListRole::Allow { position }),
            seen.denied_by.map(|position| ListRole::Deny { position }),
        ];
        let holds = |list: &&ListReport| {
            list.file.is_some() && roles.iter().flatten().any(|role| *role == list.role)
        };
        let rules = seen.rules.into_iter().filter(|view| view.from_matches).filter_map(|view| {
            let rule = listing.rules.iter().find(|rule| rule.name == view.rule)?;
            Some(RuleStanding::new(rule, listing.override_for(address, &rule.name), view))
        });
        Self {
            address,
            access: seen.access,
            lists: lists.iter().filter(holds).cloned().collect(),
            ban: seen.ban.map(BanRow::from),
            dropped_whole: seen.dropped_whole.0,
            rules: rules.collect(),
            entries: listing.entries,
            dry_run,
        }
    }

    fn verdict(&self) -> &'static str {
        match (self.access, &self.ban) {
            (Some(Access::Allow), _) => "is allowed: none of its packets is dropped",
            (Some(Access::Deny), _) => "is denied: all its packets are dropped",
            (None, Some(_)) => "is banned: its packets are dropped on every port",
            (None, None) => "is judged by the first of these rules that a packet matches",
        }
    }
}

impl RuleStanding {
    fn new(rule: &ListedRule, r#override: Option<&ListedOverride>, view: RuleView) -> Self {
        let r#override = r#override.filter(|_| rule.action == Action::Limit);
        let own = rule.limits.source;
        let source = r#override.map_or(own, |it| it.limit.inheriting(&own));
        let tokens = |kernel::Tokens { left, of }| Tokens { left, of };
        Self {
            rule: view.rule,
            matches: rule.matches.clone(),
            action: rule.action,
            limits: Limits { source, ..rule.limits },
            r#override: r#override.cloned(),
            counted_as: view.source.into(),
            tokens: view.packets.map(tokens),
            byte_tokens: view.bytes.map(tokens),
            passed: view.passed,
            dropped: view.dropped,
            reason: view.reason.map(|reason| reason.name().to_owned()),
            on_probation: view.on_probation,
            dry_run: rule.dry_run,
        }
    }
}

fn for_how_long(ends_in: Option<u64>) -> String {
    ends_in.map(|left| format!(", for {}", text::seconds(left))).unwrap_or_default()
}

impl fmt::Display for RuleStanding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        f.write_str(if self.on_probation { "\n  on probation: let in during a flood" } else { "" })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}.", self.address, self.verdict())?;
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
        self.rules.iter().try_for_each(|rule| write!(f, "\n{rule}"))?;
        f.write_str(if self.dry_run { "\nThis is a dry run: drops are only counted." } else { "" })
    }
}
