//! Devices that only the QEMU guest is sure to have. `cargo xtask test --kernel` runs these.

use std::{env, process::Command};

use ratelimit_tests::{
    Daemon, Flood, Framing, Host, Limiter, Outcome, Program, Receiver, Sender, Testbed, Verdict,
    doctor, eventually, ip, output_of, shapes,
};

const LIMIT: &str = "--rate 1/hour --burst 5";
const SOURCES: [&str; 2] = ["203.0.113.7", "2001:db8::7"];

/// Moves the guest's interface that `variable` names into a host of its own.
fn take_nic(variable: &str) -> (Host, String) {
    let (host, name) = (Host::new().unwrap(), env::var(variable).expect(variable));
    output_of(Command::new("ip").args(["link", "set", &name, "netns", &host.net_path()])).unwrap();
    let quiet = "arp off addrgenmode none promisc on";
    host.ip(&format!("link set {name} {quiet}\nlink set {name} up")).unwrap();
    eventually("the carrier", || {
        host.ip(&format!("link show {name}")).unwrap().contains("state UP")
    });
    (host, name)
}

#[test]
#[ignore = "needs the guest's virtio-net pair: cargo xtask test --kernel"]
fn virtio_net_filters_every_shape_in_both_modes() {
    let [(server, nic), (client, peer)] =
        ["RATELIMIT_TEST_NIC", "RATELIMIT_TEST_NIC_PEER"].map(take_nic);
    let (limiter, sender) =
        (Limiter::from_env(&server).unwrap(), Sender::open(&client, &peer).unwrap());
    let frames = SOURCES.into_iter().flat_map(|source| shapes::of(ip(source)));
    let frames: Vec<_> = frames.map(|(_, frame)| frame).collect();
    for mode in ["native", "generic"] {
        let mut daemon = Daemon(limiter.start(&format!("{nic} {LIMIT} --mode {mode}")).unwrap());
        let receiver = Receiver::open(&server, &nic, Framing::Ethernet).unwrap();
        sender.send(&frames).unwrap();
        let dropped = frames.len() as u64 - 10;
        eventually("the drops", || limiter.counters().unwrap().dropped >= dropped);
        let delivered = receiver.take().unwrap();
        assert_eq!(SOURCES.map(|source| delivered.of(ip(source))), [5, 5], "{mode}");
        assert_eq!(limiter.counters().unwrap().dropped, dropped, "{mode}");
        daemon.stop();
    }
}

#[test]
#[ignore = "needs the 8021q module: cargo xtask test --kernel"]
fn a_vlan_is_protected_from_its_parent_or_on_its_own_device() {
    let bed = Testbed::new();
    bed.server.ip("link add link eth0 name vlan5 type vlan id 5\nlink set vlan5 up").unwrap();
    for interface in ["eth0", "vlan5"] {
        let mut daemon = Daemon(bed.limiter().start(&format!("{interface} {LIMIT}")).unwrap());
        let receiver = Receiver::open(&bed.server, "vlan5", Framing::Ethernet).unwrap();
        for source in SOURCES {
            bed.flood(&bed.udp(source).vlans(&[5]), Flood::of(12));
        }
        eventually("the drops", || bed.counters().dropped == 14);
        let delivered = receiver.take().unwrap();
        assert_eq!(SOURCES.map(|source| delivered.of(ip(source))), [5, 5], "{interface}");
        daemon.stop();
    }
}

#[test]
#[ignore = "needs the wireguard module: cargo xtask test --kernel"]
fn the_program_on_wireguard_reads_packets_without_an_ethernet_header() {
    let bed = Testbed::new();
    bed.server.ip("link add wg0 type wireguard\nlink set wg0 up").unwrap();
    let _daemon = bed.limiter().start(&format!("wg0 {LIMIT}")).unwrap();
    let program = Program::attached(&bed.server, "wg0").unwrap().unwrap();
    for source in SOURCES {
        let packet = bed.udp(source).bytes(Framing::Ip).unwrap();
        let last_of = |count| program.test_run(&packet, count).unwrap();
        assert_eq!([last_of(5), last_of(1)], [Verdict::Pass, Verdict::Drop]);
    }
    assert_eq!(bed.json("top")[0]["source"], SOURCES[0]);
}

/// Runs the commands that `doctor` prints, which must be for `checks`. Native mode must work then.
#[track_caller]
fn doctors_advice_works(host: &Host, interface: &str, checks: &[&str]) {
    let findings = doctor::examine(host, interface);
    assert_eq!(Vec::from_iter(findings.iter().map(|it| &it["check"])), checks, "{findings:?}");
    findings.iter().for_each(|it| doctor::follow(host, it["fix"].as_str().unwrap()));
    assert_eq!(doctor::examine(host, interface), [] as [serde_json::Value; 0]);
    let limiter = Limiter::from_env(host).unwrap();
    Daemon(limiter.start(&format!("{interface} --mode native")).unwrap()).stop();
}

#[test]
#[ignore = "needs the guest's spare virtio-net card: cargo xtask test --kernel"]
fn doctor_fixes_the_mtu_of_virtio_net() {
    let (host, nic) = take_nic("RATELIMIT_TEST_SPARE_NIC");
    host.ip(&format!("link set {nic} mtu 9000")).unwrap();
    doctors_advice_works(&host, &nic, &["MTU"]);
}

#[test]
#[ignore = "needs the bonding module: cargo xtask test --kernel"]
fn doctor_turns_off_the_large_receive_offload_of_a_bond() {
    let host = Host::new().unwrap();
    host.ip("link add bond0 type bond\nlink set bond0 up").unwrap();
    output_of(host.command("ethtool").args(["-K", "bond0", "lro", "on"])).unwrap();
    doctors_advice_works(&host, "bond0", &["offloads"]);
}

#[test]
#[ignore = "needs the guest's vmxnet3 card: cargo xtask test --kernel"]
fn doctor_knows_whether_this_kernels_vmxnet3_has_native_mode() {
    let (host, nic) = take_nic("RATELIMIT_TEST_VMXNET3");
    host.ip(&format!("link set {nic} mtu 9000")).unwrap();
    let mut native = Limiter::from_env(&host).unwrap().command(&format!("run {nic} --mode native"));
    if host.read("/proc/sys/kernel/osrelease").unwrap().starts_with("6.1.") {
        Outcome::of(&mut native).assert_fails(1, &["only since Linux 6.6"]);
    } else {
        Outcome::of(&mut native).assert_fails(1, &["MTU of 9000"]);
        doctors_advice_works(&host, &nic, &["MTU", "offloads"]);
    }
}
