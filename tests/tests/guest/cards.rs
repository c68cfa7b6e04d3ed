//! The guest's network cards. Cables join eth0 to eth1, eth2 to eth3, and eth4 to eth5.

use std::{env, path::Path, process::Command};

use ratelimit_tests::{Host, eventually, output_of};

pub const VIRTIO: &str = "eth0";
pub const VIRTIO_PEER: &str = "eth1";
pub const SPARE_VIRTIO: &str = "eth2";
pub const VMXNET3: &str = "eth3";
pub const IGB: &str = "eth4";
pub const E1000E: &str = "eth5";

/// Moves a card into `host`, where it is down. It returns to the guest when the host is dropped.
pub fn move_to(host: &Host, card: &str) {
    assert!(env::var_os("RATELIMIT_TEST_GUEST").is_some(), "run `cargo xtask test --kernel`");
    eventually("the card's return", || Path::new("/sys/class/net").join(card).exists());
    output_of(Command::new("ip").args(["link", "set", card, "netns", &host.net_path()])).unwrap();
    host.ip(&format!("link set {card} mtu 1500 arp off addrgenmode none promisc on")).unwrap();
}

pub fn bring_up(host: &Host, interface: &str) {
    host.ip(&format!("link set {interface} up")).unwrap();
    let show = format!("link show {interface}");
    eventually("the carrier", || host.ip(&show).unwrap().contains("state UP"));
}

/// A new host with the card, which is up.
pub fn take(card: &str) -> (Host, &str) {
    let host = Host::new().unwrap();
    move_to(&host, card);
    bring_up(&host, card);
    (host, card)
}
