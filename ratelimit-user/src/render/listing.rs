//! What `list` prints.

use std::fmt;

use ratelimit_api::report::{BanRow, PolicyReport};
use ratelimit_policy::{
    lists::ListReport,
    model::{Action, Limit, ListedEntry, ListedOverride, ListedRule, Listing},
};

use super::{Render, text};

fn ends(ends_in: Option<u64>) -> String {
    ends_in.map_or("never".to_owned(), |left| format!("in {}", text::seconds(left)))
}

/// Only the values that the override gives. It inherits the others from each rule.
pub(super) fn given(limit: &Limit) -> String {
    let Limit { rate, burst, bandwidth, bandwidth_burst, algorithm } = limit;
    let values = [
        rate.map(|rate| rate.to_string()),
        burst.map(|burst| format!("burst {burst}")),
        bandwidth.map(|bandwidth| bandwidth.to_string()),
        bandwidth_burst.map(|burst| format!("burst {burst}")),
        algorithm.map(|algorithm| algorithm.to_string()),
    ];
    values.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn rule_lines(rule: &ListedRule) -> Vec<String> {
    let ListedRule { name, matches, action, limits, origin, ends_in, .. } = rule;
    let limiting = *action == Action::Limit;
    let effect = if limiting { limits.to_string() } else { action.to_string() };
    let dry = if rule.dry_run { " (dry run)" } else { "" };
    let details = [
        rule.afterwards.map(|limits| format!("afterwards {limits}")),
        limiting.then(|| format!("per {}", rule.per)),
        rule.network.map(|(prefixes, limit)| format!("network {limit} per {prefixes}")),
        rule.new_sources.filter(|_| limiting).map(|rate| format!("new sources {rate}")),
        rule.ban.as_ref().map(|ban| format!("ban {ban}")),
    ];
    let first = format!("{name}\t{matches}\t{origin}\t{}\t{effect}{dry}", ends(*ends_in));
    let details = details.into_iter().flatten().map(|detail| format!("\t\t\t\t  {detail}"));
    [first].into_iter().chain(details).collect()
}

fn override_line(
    ListedOverride { source, rule, limit, origin, ends_in }: &ListedOverride,
) -> String {
    let rule = rule.as_deref().unwrap_or("every rule");
    format!("{source}\t{rule}\t{origin}\t{}\t{}", ends(*ends_in), given(limit))
}

fn entry_line(ListedEntry { source, access, tag, origin, ends_in }: &ListedEntry) -> String {
    format!("{source}\t{access}\t{origin}\t{}\t{}", ends(*ends_in), tag.as_deref().unwrap_or("-"))
}

fn ban_line(BanRow { source, rule, ends_in, dry_run, shared_by }: &BanRow) -> String {
    let (rule, dry) = (rule.as_deref().unwrap_or("-"), if *dry_run { " (dry run)" } else { "" });
    let origin = shared_by.as_ref().map_or("automatic".into(), |host| format!("fleet ({host})"));
    format!("{source}\t{rule}\t{origin}{dry}\t{}", ends(*ends_in))
}

impl Render for PolicyReport {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Listing { rules, overrides, entries, ignored } = &self.listing;
        let tables: [(&str, Vec<String>); 4] = [
            ("RULE\tMATCHES\tFROM\tENDS\tEFFECT", rules.iter().flat_map(rule_lines).collect()),
            ("OVERRIDE\tRULE\tFROM\tENDS\tLIMIT", overrides.iter().map(override_line).collect()),
            ("SOURCE\tACCESS\tFROM\tENDS\tTAG", entries.iter().map(entry_line).collect()),
            ("BANNED\tRULE\tFROM\tENDS", self.bans.iter().map(ban_line).collect()),
        ];
        let tables = tables.into_iter().filter(|(_, lines)| !lines.is_empty());
        let mut sections: Vec<_> = tables
            .map(|(heading, lines)| text::table([heading.to_owned()].into_iter().chain(lines)))
            .collect();
        let remarks: Vec<_> = (self.lists.iter().map(ListReport::to_string))
            .chain(ignored.iter().map(|what| format!("not in force: {what}")))
            .chain(self.dry_run.then(|| "This is a dry run: nothing is dropped.".to_owned()))
            .collect();
        sections.extend((!remarks.is_empty()).then(|| remarks.join("\n")));
        f.write_str(&sections.join("\n\n"))
    }
}
