//! Options that several commands share.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use ratelimit_analysis::recording::{Known, Recording, SMALLEST_MTU};
use ratelimit_api::{control::SshGuard, ssh::SshConnection};
use ratelimit_dataplane::host;
use ratelimit_policy::{
    config::Config,
    model::Limit,
    value::{Algorithm, Bandwidth, Burst, ByteSize, Rate, Source},
};

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Limit for each source")]
pub struct LimitOptions {
    /// Packets: 1000 (a second), 50k/s, 30/min, 100/10s
    #[arg(long, allow_negative_numbers = true)]
    rate: Option<Rate>,

    /// Packets that may come at once [default: one period's worth of the rate]
    #[arg(long, visible_alias = "capacity", value_name = "N", allow_negative_numbers = true)]
    burst: Option<Burst>,

    /// Bytes of IP packets: 10mbit, 2MB/s
    #[arg(long)]
    bandwidth: Option<Bandwidth>,

    /// Bytes that may come at once: 64KB [default: a second's worth]
    #[arg(long, value_name = "SIZE")]
    bandwidth_burst: Option<ByteSize>,

    /// How the limit is kept [default: token-bucket]
    #[arg(long, value_name = "NAME")]
    algorithm: Option<Algorithm>,
}

impl From<LimitOptions> for Limit {
    fn from(options: LimitOptions) -> Self {
        let LimitOptions { rate, burst, bandwidth, bandwidth_burst, algorithm } = options;
        Self { rate, burst, bandwidth, bandwidth_burst, algorithm }
    }
}

#[derive(Args, Clone, Copy)]
pub struct Scope {
    /// On every host of the fleet
    #[arg(long)]
    pub fleet: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Force {
    /// Go ahead even if that cuts your own SSH connection, or denies most of the internet
    #[arg(long)]
    pub force: bool,
}

impl Force {
    pub fn guard(self) -> SshGuard {
        SshGuard(if self.force { None } else { SshConnection::of_this_process() })
    }
}

/// How to read a capture file.
#[derive(Args)]
pub struct CaptureOptions {
    /// The addresses or networks of the host to protect [default: inferred from the capture]
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', requires = "file")]
    host: Vec<Source>,

    /// To split merged segments by [default: from the host's TCP handshakes, or 1500]
    #[arg(long, value_name = "BYTES", requires = "file")]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(SMALLEST_MTU)..=65_536))]
    mtu: Option<u32>,
}

impl CaptureOptions {
    pub fn open(self, file: &Path, config: &Config) -> Result<Recording> {
        let local = host::facts()?.addresses;
        let nat64_prefixes = config.nat64_prefixes.clone();
        Recording::open(file, Known { host: self.host, mtu: self.mtu, local, nat64_prefixes })
    }
}
