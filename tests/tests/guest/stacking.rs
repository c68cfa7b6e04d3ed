//! Interfaces that are stacked on each other: each packet is counted once, or the set is refused.

use ratelimit_tests::{Daemon, Flood, Packet, Process, Testbed, eventually};

use super::{LIMIT, SOURCES};

/// Twelve packets come in on eth0, and five must pass. Two filters in a row would pass two.
#[track_caller]
fn is_counted_once(bed: &Testbed, packet: &Packet) {
    let before = bed.counters();
    bed.flood(packet, Flood::of(12));
    let counted = bed.counters().since(before);
    assert_eq!((counted.passed, counted.dropped), (5, 7));
}

fn has_program(bed: &Testbed, interface: &str) -> bool {
    bed.server.ip(&format!("link show {interface}")).unwrap().contains("prog/xdp")
}

#[test]
fn a_card_named_with_its_bond_bridge_and_vlan() {
    let bed = Testbed::new();
    let stack = "link set eth0 down
        link add bond0 type bond mode active-backup
        link set eth0 master bond0
        link add br0 type bridge
        link set bond0 master br0
        link add link br0 name vlan5 type vlan id 5
        link set bond0 up
        link set br0 up
        link set vlan5 up";
    bed.server.ip(stack).unwrap();
    let _daemon = bed.start(&format!("vlan5 br0 bond0 {LIMIT}"));
    is_counted_once(&bed, &bed.udp(SOURCES[0]));
    is_counted_once(&bed, &bed.udp(SOURCES[1]).vlans(&[5]));
    let status = bed.ok("status");
    assert!(status.contains("bond0: attached in native mode, through eth0"), "{status}");

    bed.ok("detach eth0");
    let status = bed.run("status");
    assert!(status.code == 1 && status.stdout.contains("vlan5: detached"), "{status:?}");
}

#[test]
fn a_bond_named_with_only_one_of_its_members_is_refused() {
    let bed = Testbed::new();
    let _second = bed.add_wire(1);
    bed.server.ip("link add bond0 type bond").unwrap();
    for member in ["eth0", "eth1"] {
        bed.server.ip(&format!("link set {member} down\nlink set {member} master bond0")).unwrap();
    }
    let words = ["through eth0 would be counted twice", "eth1", "name either bond0 or"];
    bed.run("run bond0 eth0").assert_fails(1, &words);
    assert!(!has_program(&bed, "eth0") && !has_program(&bed, "bond0"));
}

/// As at boot, where the daemon starts before the bridge has ports.
#[test]
fn ports_that_join_and_leave_a_bridge_later() {
    let bed = Testbed::new();
    let _second = bed.add_wire(1);
    bed.server.ip("link add br0 type bridge\nlink set br0 up").unwrap();
    let command = bed.limiter().command(&format!("run eth0 br0 {LIMIT}"));
    let mut daemon = Daemon(Process::spawn(command).unwrap());
    daemon.wait_for_log("other rules");
    assert!(has_program(&bed, "br0"));

    bed.server.ip("link set eth0 master br0").unwrap();
    daemon.wait_for_log("br0 is protected through eth0");
    is_counted_once(&bed, &bed.udp(SOURCES[0]));

    bed.server.ip("link set eth1 master br0").unwrap();
    daemon.wait_for_log("br0 is not fully protected");
    let status = bed.run("status");
    assert!(status.code == 1 && status.stdout.contains("name either br0 or"), "{status:?}");
    bed.run("reload").assert_fails(1, &["the new policy is in force", "br0"]);

    bed.server.ip("link set eth0 nomaster").unwrap();
    eventually("the bridge to get its own filter again", || has_program(&bed, "br0"));
}
