//! Interfaces that are configured after the daemon has started, as at boot.
//! `cargo xtask test --install` does the same under systemd-networkd.

use ratelimit_tests::{
    Daemon, Flood, Host, Limiter, Packet, Process, Sender, Signal, eventually, ip,
};

use super::{LIMIT, SOURCES, cards};

/// Returns when the filter is on, although the interface is down.
fn start(host: &Host, arguments: &str) -> Daemon {
    let command = Limiter::from_env(host).unwrap().command(&format!("run {arguments} {LIMIT}"));
    let mut daemon = Daemon(Process::spawn(command).unwrap());
    daemon.wait_for_log("until its configuration is complete");
    daemon.wait_for_log("other rules");
    daemon
}

/// Sends twelve packets from `source` out of the card `peer`. Five must pass at its other end.
#[track_caller]
fn is_protected(host: &Host, (client, peer): &(Host, &str), source: &str) {
    let limiter = Limiter::from_env(host).unwrap();
    let (before, packet) = (limiter.counters().unwrap(), Packet::udp(ip(source), ip(source)));
    Sender::open(client, peer).unwrap().flood(&packet, Flood::of(12)).unwrap();
    let counted = || limiter.counters().unwrap().since(before);
    eventually("the packets to be counted", || counted().total() >= 12);
    assert_eq!(counted().dropped, 7);
}

#[test]
fn an_empty_bond_takes_a_member_without_native_xdp() {
    let (host, peer) = (Host::new().unwrap(), cards::take(cards::IGB));
    cards::move_to(&host, cards::E1000E);
    host.ip("link add bond0 arp off type bond\nlink set bond0 addrgenmode none").unwrap();
    let mut daemon = start(&host, "bond0");
    host.ip(&format!("link set {} master bond0", cards::E1000E)).unwrap();
    cards::bring_up(&host, cards::E1000E);
    cards::bring_up(&host, "bond0");
    host.ip("link set bond0 promisc on\naddress add 198.18.0.1/24 dev bond0").unwrap();
    is_protected(&host, &peer, SOURCES[0]);
    daemon.wait_for_log("attached to bond0 in generic mode, because");
    is_protected(&host, &peer, SOURCES[1]);
}

#[test]
fn igb_takes_a_jumbo_mtu_after_its_carrier_and_its_address() {
    let (host, peer) = (Host::new().unwrap(), cards::take(cards::E1000E));
    cards::move_to(&host, cards::IGB);
    let mut daemon = start(&host, &format!("{} --mode native", cards::IGB));
    cards::bring_up(&host, cards::IGB);
    // In the order of a DHCP client.
    host.ip(&format!("address add 198.18.0.1/24 dev {0}\nlink set {0} mtu 9000", cards::IGB))
        .unwrap();
    daemon.wait_for_log("generic mode, because igb may refuse native mode at an MTU of 9000");
    cards::bring_up(&host, cards::IGB);
    is_protected(&host, &peer, SOURCES[0]);
}

#[test]
fn a_configured_card_moves_to_native_mode_also_after_a_restart() {
    let (host, peer) = (Host::new().unwrap(), cards::take(cards::VIRTIO_PEER));
    cards::move_to(&host, cards::VIRTIO);
    start(&host, cards::VIRTIO).end(Signal::SIGUSR2);
    cards::bring_up(&host, cards::VIRTIO);
    host.ip(&format!("address add 198.18.0.1/24 dev {}", cards::VIRTIO)).unwrap();
    let mut daemon = start(&host, cards::VIRTIO);
    is_protected(&host, &peer, SOURCES[0]);
    daemon.wait_for_log("attached to eth0 in native mode");
    is_protected(&host, &peer, SOURCES[1]);
}
