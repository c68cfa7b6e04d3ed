//! Remembers the host's IPv4 gateways. At boot, or after its DHCP lease has expired, the host has
//! none. A list that denies their network would then drop the DHCP reply that it needs.

use std::{
    fs,
    io::{self, Write},
    net::IpAddr,
    path::Path,
};

use anyhow::Result;
use ratelimit_api::paths::Instance;
use ratelimit_dataplane::host;
use ratelimit_policy::{config::Config, files::Draft, model::HostFacts};
use tracing::warn;

/// The host's addresses and gateways. If it has no IPv4 gateway, the last known ones are used.
pub fn host_facts(config: &Config, instance: &Instance) -> Result<HostFacts> {
    let mut host = host::facts()?;
    if config.deny.is_downloaded() || config.fleet.is_some() {
        remember_or_recall(&mut host.gateways, &instance.last_gateways());
    }
    Ok(host)
}

fn remember_or_recall(gateways: &mut Vec<IpAddr>, path: &Path) {
    let present: Vec<_> = gateways.iter().copied().filter(IpAddr::is_ipv4).collect();
    let stored = fs::read(path).unwrap_or_default();
    let last: Vec<IpAddr> = serde_json::from_slice(&stored).unwrap_or_default();
    if present.is_empty() {
        gateways.splice(..0, last);
    } else if present != last
        && let Err(cause) = store(&present, path)
    {
        warn!("cannot store the host's gateways in {}: {cause}", path.display());
    }
}

fn store(gateways: &[IpAddr], path: &Path) -> io::Result<()> {
    Draft::sweep(path);
    let draft = Draft::of(path)?;
    draft.file().write_all(&serde_json::to_vec(gateways)?)?;
    draft.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_gateways_count_only_while_there_is_none() {
        let folder = tempfile::tempdir().unwrap();
        let addresses = |text: &str| -> Vec<IpAddr> {
            text.split_whitespace().map(|address| address.parse().unwrap()).collect()
        };
        for (present, expected) in [
            ("", ""),
            ("10.0.0.1 fe80::1", "10.0.0.1 fe80::1"),
            ("", "10.0.0.1"),
            ("fe80::2", "10.0.0.1 fe80::2"),
            ("192.168.0.1", "192.168.0.1"),
            ("", "192.168.0.1"),
        ] {
            let mut gateways = addresses(present);
            remember_or_recall(&mut gateways, &folder.path().join("gateways.json"));
            assert_eq!(gateways, addresses(expected), "with {present:?}");
        }
    }
}
