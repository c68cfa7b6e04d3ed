//! Joins what the maps say about an address with the policy that they were made from.

use std::net::IpAddr;

use ratelimit_api::report::{BanRow, ExplainedRule, Explanation};
use ratelimit_policy::{
    lists::{ListReport, ListRole},
    model::{Action, Limits, ListedOverride, ListedRule, Listing},
};

use crate::kernel::{AddressView, RuleView};

pub fn explanation(
    address: IpAddr,
    seen: AddressView,
    listing: Listing,
    lists: &[ListReport],
    dry_run: bool,
) -> Explanation {
    let roles = [
        seen.allowed_by.map(|position| ListRole::Allow { position }),
        seen.denied_by.map(|position| ListRole::Deny { position }),
    ];
    let holds = |list: &&ListReport| {
        !list.is_inline() && roles.iter().flatten().any(|role| *role == list.role)
    };
    let rules = seen.rules.into_iter().filter(|view| view.from_matches).filter_map(|view| {
        let rule = listing.rules.iter().find(|rule| rule.name == view.rule)?;
        let chosen = view.overridden_by.and_then(|it| listing.find_override(it.into(), &rule.name));
        Some(explain_rule(rule, chosen, view))
    });
    Explanation {
        address,
        location: Default::default(),
        access: seen.access,
        lists: lists.iter().filter(holds).cloned().collect(),
        ban: seen.ban.map(BanRow::from),
        dropped_whole: seen.dropped_whole,
        rules: rules.collect(),
        entries: listing.about(address).entries,
        dry_run,
    }
}

fn explain_rule(
    rule: &ListedRule,
    r#override: Option<&ListedOverride>,
    view: RuleView,
) -> ExplainedRule {
    let r#override = r#override.filter(|_| rule.action == Action::Limit);
    let own = rule.limits.source;
    let source = r#override.map_or(own, |it| it.limit.inheriting(&own));
    ExplainedRule {
        rule: view.rule,
        matches: rule.matches.clone(),
        action: rule.action,
        limits: Limits { source, ..rule.limits },
        r#override: r#override.cloned(),
        counted_as: view.source.into(),
        tokens: view.packets,
        byte_tokens: view.bytes,
        passed: view.passed,
        dropped: view.dropped,
        reason: view.reason.map(|reason| reason.name().to_owned()),
        on_probation: view.on_probation,
        dry_run: rule.dry_run,
    }
}
