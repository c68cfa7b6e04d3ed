use anyhow::Result;
use clap::{ArgGroup, Args};
use ratelimit_api::control::Request;
use ratelimit_policy::{
    edit::{SetOutcome, SetRequest},
    value::{Rate, RuleName, Source, Span},
};

use super::{
    Context,
    options::{LimitOptions, Scope},
};

/// Change a rule's limit, or give some sources their own
///
/// Changes only the values that are given. The change applies to the next packet, and lasts through
/// reloads and reboots until `unset` or a later edit of that same value in the file or flags.
#[derive(Args)]
#[command(group = ArgGroup::new("values").required(true).multiple(true)
    .args(["rate", "burst", "bandwidth", "bandwidth_burst", "algorithm", "total"]))]
#[command(
    override_usage = "ratelimit set [SOURCE] [--rule NAME] <LIMIT>... [--for TIME] [--fleet]"
)]
#[command(after_help = "Examples:
  sudo ratelimit set --rate 500
  sudo ratelimit set --rule dns --rate 20 --total 50k/s --for 1h
  sudo ratelimit set 203.0.113.0/24 --rate 5000")]
pub struct Set {
    /// An address, or a network in which each source gets the limit
    source: Option<Source>,

    /// The rule to change [default: `default`, or with a SOURCE every rule]
    #[arg(long, value_name = "NAME")]
    rule: Option<RuleName>,

    /// Packets of all the rule's sources together
    #[arg(long, value_name = "RATE", conflicts_with = "source")]
    total: Option<Rate>,

    /// Undo the change after this time: 90s, 10m, "1h 30m"
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Span>,

    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    limit: LimitOptions,
}

impl Set {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let Self { source, rule, total, duration, scope, limit } = self;
        let request = SetRequest { source, rule, limit: limit.into(), total, duration };
        let kind = if scope.fleet { Request::FleetSet } else { Request::Set };
        context.output.print(&context.client.ask::<SetOutcome>(&kind(request))?)
    }
}
