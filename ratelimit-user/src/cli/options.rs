//! Options that several commands share.

use clap::Args;

use crate::{
    control::Guard,
    host::SshConnection,
    policy::Limit,
    value::{Algorithm, Bandwidth, Burst, ByteSize, Rate},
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
pub struct Force {
    /// Go ahead even if that cuts your own SSH connection
    #[arg(long)]
    force: bool,
}

impl Force {
    pub fn guard(self) -> Guard {
        Guard(if self.force { None } else { SshConnection::of_this_process() })
    }
}
