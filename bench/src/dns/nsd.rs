//! The DNS server: NSD with one zone, one worker, and its own rate limiting off.

use anyhow::{Context, Result};
use ratelimit_lab::{Family, Process, Wire};

use super::FILES;

pub const NAME: &str = "www.example.test";
/// The same question on the wire: a header, the name, type A and class IN.
pub const QUERY: &[u8] = b"\x12\x34\0\0\0\x01\0\0\0\0\0\0\x03www\x07example\x04test\0\0\x01\0\x01";

const ZONE: &str = "$ORIGIN example.test.
$TTL 300
@ SOA ns hostmaster 1 3600 600 86400 300
@ NS ns
ns A 192.0.2.53
www A 192.0.2.80
";

pub fn start(wire: &Wire) -> Result<Process> {
    let (host, address) = (wire.server(), wire.addresses(Family::V4).server);
    let config = format!(
        r#"server:
    ip-address: {address}
    server-count: 1
    rrl-ratelimit: 0
    username: ""
    database: ""
    pidfile: ""
    zonesdir: "{FILES}"
    xfrdir: "{FILES}"
    xfrdfile: "{FILES}/xfrd.state"
    zonelistfile: "{FILES}/zone.list"
    logfile: "{FILES}/nsd.log"
remote-control:
    control-enable: no
zone:
    name: example.test
    zonefile: example.zone
"#
    );
    let path = format!("{FILES}/nsd.conf");
    host.write(&path, config)?;
    host.write(format!("{FILES}/example.zone"), ZONE)?;
    host.write(format!("{FILES}/nsd.log"), "")?;

    // NSD forks. In a process namespace of their own, its children end with it.
    let mut command = host.command("unshare");
    command.args(["--pid", "--kill-child", "nsd", "-d", "-c", &path]);
    let mut nsd = Process::spawn(command)?;
    nsd.wait_ready(|_| Ok(host.read(format!("{FILES}/nsd.log"))?.contains("nsd started")))
        .context("NSD did not start")?;
    Ok(nsd)
}
