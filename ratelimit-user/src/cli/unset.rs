use anyhow::Result;
use clap::{ArgGroup, Args};
use ratelimit_api::control::Request;
use ratelimit_policy::{
    edit::{UnsetOutcome, UnsetRequest},
    value::{RuleName, Source, Tag},
};

use super::{
    Context,
    options::{Force, Scope},
};

/// Take back a `set`, `allow` or `deny`, or lift a ban
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true)
    .args(["sources", "rule", "tag", "all"]))]
#[command(after_help = "Examples:
  sudo ratelimit unset 203.0.113.7                  Its limits, entries and ban
  sudo ratelimit unset 203.0.113.7 --tag fail2ban   Only the entries with that tag
  sudo ratelimit unset --tag fail2ban               Every entry with that tag
  sudo ratelimit unset --rule default               Back to the limit of the file or flags
  sudo ratelimit unset --all")]
pub struct Unset {
    /// Addresses or networks, as they were given
    #[arg(value_name = "SOURCE")]
    sources: Vec<Source>,

    /// Only the entries with this tag; without a SOURCE, all of them
    #[arg(long, value_name = "NAME", conflicts_with = "rule")]
    tag: Option<Tag>,

    /// This rule's limit, or with a SOURCE its limit in this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<RuleName>,

    /// Everything from the command line, and every ban
    #[arg(long, conflicts_with_all = ["sources", "rule", "tag"])]
    all: bool,

    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    force: Force,
}

impl Unset {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let Self { sources, tag, rule, all, scope, force } = self;
        let request = match (rule, tag) {
            _ if all => UnsetRequest::All,
            (Some(rule), _) if sources.is_empty() => UnsetRequest::Rule(rule),
            (_, Some(tag)) if sources.is_empty() => UnsetRequest::Tag(tag),
            (rule, tag) => UnsetRequest::Sources { sources, tag, rule },
        };
        let kind = if scope.fleet { Request::FleetUnset } else { Request::Unset };
        let request = kind(request, force.guard());
        context.output.print(&context.client.ask::<UnsetOutcome>(&request)?)
    }
}
