use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use clap::Args;
use ratelimit_daemon::Launch;
use ratelimit_policy::{config::Flags, value::Mode};

use super::{
    Context,
    options::{Force, LimitOptions},
};

/// Attach the filter and run the daemon in the foreground
///
/// Flags win over the configuration file. SIGINT and SIGTERM take the filter off and exit, SIGHUP
/// reloads, and SIGUSR2 exits but leaves the filter running for the next `run`, as a crash does.
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit run eth0 --rate 1000
  sudo ratelimit run eth0 eth1 --rate 200 --burst 500 --bandwidth 10mbit --dry-run
  sudo ratelimit run --config game-server.toml")]
pub struct Run {
    /// The interfaces to protect [default: `interfaces` of the configuration]
    #[arg(value_name = "IFACE")]
    interfaces: Vec<String>,

    /// The configuration [default: /etc/ratelimit/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Drop nothing, and count what would have been dropped
    #[arg(long)]
    dry_run: bool,

    /// Where the filter runs: in the driver (native) or after it [default: auto, which tries both]
    #[arg(long)]
    mode: Option<Mode>,

    /// Serve Prometheus metrics on this address and port: 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = metrics_address)]
    metrics: Option<SocketAddr>,

    /// Let the members of this group control the daemon, besides root
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    /// Limit the replies on this host's own connections like any other traffic
    #[arg(long)]
    no_exempt_own: bool,

    #[command(flatten)]
    force: Force,

    #[command(flatten)]
    limit: LimitOptions,
}

fn metrics_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().or(Err("give an IP address and a port, as in 127.0.0.1:9464"))
}

impl Run {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let Self { interfaces, config, dry_run, mode, metrics, group, no_exempt_own, force, limit } =
            self;
        let flags = Flags { interfaces, limit: limit.into(), dry_run, mode, metrics };
        let launch =
            Launch { instance: context.instance.clone(), config, flags, group, no_exempt_own };
        ratelimit_daemon::run(launch, force.guard(), context.output.json)
    }
}
