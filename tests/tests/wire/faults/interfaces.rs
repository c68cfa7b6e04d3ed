//! Interfaces and addresses that come and go.

use ratelimit_tests::{Daemon, Flood, Process, Testbed, Wire, eventually};

use super::siege::{POLICY, Siege, served};

/// Waits until `status` gives eth1 that state. It may succeed only if that is `attached`.
fn reaches(bed: &Testbed, state: &str) {
    eventually(state, || {
        let status = bed.run("status --json");
        let report: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
        let mut interfaces = report["interfaces"].as_array().into_iter().flatten();
        let now = interfaces.find(|it| it["name"] == "eth1").map(|it| it["state"].clone());
        let answered = !report["daemon"].is_null();
        let protected = answered && now.as_ref().is_some_and(|now| now == "attached");
        assert_eq!(status.code, i32::from(!protected), "{status:?}");
        answered && now.is_some_and(|now| now == state)
    });
}

/// The buckets are those of all interfaces and outlast each, so `source` never gets a second packet.
fn passes(bed: &Testbed, wire: &Wire, source: &str) -> u64 {
    let send = |sender: &ratelimit_tests::Sender| {
        Ok(sender.flood(&bed.udp(source), Flood::of(10))?.packets)
    };
    wire.deliver(send).unwrap().of(ratelimit_tests::ip(source))
}

fn start(bed: &Testbed) -> Daemon {
    bed.write_config(&format!("interfaces = ['eth0', 'eth1']\n{POLICY}"));
    Daemon(Process::spawn(bed.limiter().command("run")).unwrap())
}

#[test]
fn an_interface_is_protected_whenever_it_is_there() {
    const SOURCE: &str = "192.0.2.1";
    let bed = Testbed::new();
    let mut daemon = start(&bed);
    reaches(&bed, "missing");
    Siege::STRICT.during(&bed, || {
        let mut wire = bed.add_wire(1);
        reaches(&bed, "attached");
        assert_eq!(passes(&bed, &wire, SOURCE), 1);

        bed.server.ip("link set eth1 down").unwrap();
        reaches(&bed, "down");
        bed.server.ip("link set eth1 name other").unwrap();
        reaches(&bed, "missing");
        bed.server.ip("link set other name eth1\nlink set eth1 up").unwrap();
        reaches(&bed, "attached");
        assert_eq!(passes(&bed, &wire, SOURCE), 0);

        for daemon_sees_it in [true, true, false] {
            if !daemon_sees_it {
                daemon.kill();
            }
            bed.server.ip("link delete eth1").unwrap();
            if daemon_sees_it {
                reaches(&bed, "missing");
            }
            wire = bed.add_wire(1);
            if !daemon_sees_it {
                daemon = start(&bed);
            }
            reaches(&bed, "attached");
            assert_eq!(passes(&bed, &wire, SOURCE), 0);
        }
    });
}

#[test]
fn an_interface_that_is_replaced_between_two_looks_is_protected_again() {
    let bed = Testbed::new();
    let _first = bed.add_wire(1);
    let mut daemon = start(&bed);
    reaches(&bed, "attached");
    daemon.signal(ratelimit_tests::Signal::SIGSTOP);
    bed.server.ip("link delete eth1").unwrap();
    // More news than the daemon's netlink socket holds.
    let churn: String = (0..2000).map(|n| format!("link set lo alias n{n}\n")).collect();
    bed.server.write("/run/churn", churn).unwrap();
    bed.server.ip("-batch /run/churn").unwrap();
    let wire = bed.add_wire(1);
    daemon.signal(ratelimit_tests::Signal::SIGCONT);
    reaches(&bed, "attached");
    assert_eq!(passes(&bed, &wire, "192.0.2.1"), 1);
}

#[test]
fn what_a_deny_file_leaves_out_follows_the_hosts_addresses_and_gateways() {
    let bed = Testbed::new();
    bed.write_file("bogons.txt", "10.0.0.0/8\n172.16.0.0/12\nfd00::/8\n192.0.2.0/24\n");
    let _daemon = bed.start_with_config(&format!("{POLICY}[deny]\nfiles = ['bogons.txt']"));
    // Until `reload` the file counts as it was.
    bed.write_file("bogons.txt", "<html>");
    Siege::STRICT.during(&bed, || {
        for (neighbour, object, thing) in [
            ("10.1.2.9", "address", "10.1.2.3/24 dev eth0"),
            ("fd00:1::9", "address", "fd00:1::3/64 dev eth0 nodad"),
            ("172.16.0.1", "route", "default via 172.16.0.1 dev eth0 onlink metric 9"),
        ] {
            assert_eq!(served(&bed, neighbour, 1), 0);
            bed.server.ip(&format!("{object} add {thing}")).unwrap();
            eventually("the entry to be left out", || served(&bed, neighbour, 1) == 1);
            assert_eq!(served(&bed, "192.0.2.1", 1), 0);
            bed.server.ip(&format!("{object} delete {}", thing.replace("nodad", ""))).unwrap();
            eventually("the entry to hold again", || served(&bed, neighbour, 1) == 0);
        }
    });
}
