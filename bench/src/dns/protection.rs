//! The ways to hold each source to 10 queries a second with a burst of 20.

use anyhow::Result;
use ratelimit_lab::{Limiter, Process, Wire, output_of};

use super::FILES;

#[derive(Clone, Copy)]
pub enum Protection {
    Ratelimit,
    None,
    Nftables,
    Hashlimit,
}

/// All other settings are the defaults.
const RATELIMIT: &str = r#"
[[rule]]
name = "dns"
protocol = "udp"
ports = [53]
rate = "10/s"
burst = 20
"#;

/// On the earliest hook, with ratelimit's table size and its budget for new sources. That takes a
/// second set, because a lookup in the meter would spend a token.
const NFTABLES: &str = r#"
table netdev guard {
    set known { type ipv4_addr; size 262144; flags dynamic, timeout; timeout 4s; }
    set rates { type ipv4_addr; size 262144; flags dynamic, timeout; timeout 4s; }
    chain dns {
        ip saddr != @known limit rate over 50000/second burst 50000 packets drop
        update @rates { ip saddr limit rate over 10/second burst 20 packets } drop
        update @known { ip saddr }
    }
    chain ingress {
        type filter hook ingress device eth0 priority -500;
        udp dport 53 goto dns
    }
}
"#;

/// In the earliest table, with ratelimit's table size. A full table drops new sources, so the
/// expiry sets about the same budget for them.
const HASHLIMIT: &str = "-t raw -A PREROUTING -p udp --dport 53 -m hashlimit --hashlimit-name dns \
    --hashlimit-mode srcip --hashlimit-above 10/second --hashlimit-burst 20 \
    --hashlimit-htable-size 262144 --hashlimit-htable-max 262144 --hashlimit-htable-expire 4000 \
    -j DROP";

impl Protection {
    pub const ALL: [Self; 4] = [Self::Ratelimit, Self::None, Self::Nftables, Self::Hashlimit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ratelimit => "ratelimit",
            Self::None => "no protection",
            Self::Nftables => "nftables meter",
            Self::Hashlimit => "iptables hashlimit",
        }
    }

    /// Protects the wire's server, and returns the daemon if that takes one.
    pub fn set_up(self, wire: &Wire) -> Result<Option<Process>> {
        let host = wire.server();
        match self {
            Self::Ratelimit => {
                host.write(Limiter::CONFIG, RATELIMIT)?;
                return Limiter::from_env(host)?.start(wire.interface()).map(Some);
            }
            Self::None => {}
            Self::Nftables => {
                let rules = format!("{FILES}/guard.nft");
                host.write(&rules, NFTABLES)?;
                output_of(host.command("nft").args(["-f", &rules]))?;
            }
            Self::Hashlimit => {
                output_of(host.command("iptables").args(HASHLIMIT.split_whitespace()))?;
            }
        }
        Ok(None)
    }
}
