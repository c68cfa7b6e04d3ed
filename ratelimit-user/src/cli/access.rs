//! `allow` and `deny`.

use anyhow::{Result, ensure};
use clap::Args;
use ratelimit_api::control::Request;
use ratelimit_policy::{
    edit::{AccessOutcome, AccessRequest},
    model::{Access, AddressSet},
    value::{Source, Span, Tag},
};

use super::{
    Context,
    options::{Force, Scope},
};

pub const ALLOW_EXAMPLES: &str = "An allow wins over every deny, ban and limit.

Examples:
  sudo ratelimit allow 192.0.2.10 2001:db8::/48
  sudo ratelimit allow 198.51.100.7 --for 2h";

pub const DENY_EXAMPLES: &str = "Examples:
  sudo ratelimit deny 203.0.113.0/24 --for 10m
  sudo ratelimit deny 203.0.113.7 --tag fail2ban
  sudo ratelimit deny 203.0.113.7 --fleet";

#[derive(Args)]
pub struct Entries {
    /// Addresses or networks
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<Source>,

    /// End the entry after this time: 90s, 10m, "1h 30m"
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Span>,

    /// Keep the entry apart from those with other tags
    #[arg(long, value_name = "NAME")]
    tag: Option<Tag>,

    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    force: Force,
}

impl Entries {
    pub(super) fn add(self, access: Access, context: &Context) -> Result<()> {
        let Self { sources, duration, tag, scope, force } = self;
        let is_most = || AddressSet::from_iter(sources.iter().copied()).covers_most_of_internet();
        ensure!(
            access == Access::Allow || force.force || !is_most(),
            "this would deny most of the public internet; if that is meant, allow your own \
             addresses first, and add --force"
        );
        let kind = if scope.fleet { Request::FleetAccess } else { Request::Access };
        let request = kind(AccessRequest { access, sources, tag, duration }, force.guard());
        context.output.print(&context.client.ask::<AccessOutcome>(&request)?)
    }
}
