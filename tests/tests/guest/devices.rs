//! The filter and `doctor` on each kind of card and device.

use ratelimit_tests::{
    Daemon, Flood, Framing, Host, Limiter, Outcome, Packet, Program, Receiver, Sender, Testbed,
    Verdict, doctor, eventually, ip, output_of, shapes,
};

use super::{
    LIMIT, SOURCES,
    cards::{self, take},
};

/// Sends `frames` to the first card, for each `--mode` and the mode that it must give.
fn filters(frames: &[Vec<u8>], cable: [&str; 2], modes: &[(&str, &str)]) {
    let [(server, nic), (client, peer)] = cable.map(take);
    let (limiter, sender) =
        (Limiter::from_env(&server).unwrap(), Sender::open(&client, peer).unwrap());
    for (mode, expected) in modes {
        let mut daemon = Daemon(limiter.start(&format!("{nic} {LIMIT} --mode {mode}")).unwrap());
        assert_eq!(limiter.json("status").unwrap()["interfaces"][0]["mode"], *expected);
        // A native attach resets some cards.
        cards::bring_up(&server, nic);
        let receiver = Receiver::open(&server, nic, Framing::Ethernet).unwrap();
        sender.send(frames).unwrap();
        let dropped = frames.len() as u64 - 10;
        eventually("the drops", || limiter.counters().unwrap().dropped >= dropped);
        let delivered = receiver.take().unwrap();
        assert_eq!(SOURCES.map(|source| delivered.of(ip(source))), [5, 5], "{mode}");
        assert_eq!(limiter.counters().unwrap().dropped, dropped, "{mode}");
        daemon.stop();
    }
}

#[test]
fn virtio_net_filters_every_shape_in_both_modes() {
    let frames = SOURCES.into_iter().flat_map(|source| shapes::of(ip(source)));
    let frames: Vec<_> = frames.map(|(_, frame)| frame).collect();
    let modes = [("native", "native"), ("generic", "generic")];
    filters(&frames, [cards::VIRTIO, cards::VIRTIO_PEER], &modes);
}

/// Real cards pad short frames and refuse some odd ones, so these get only ordinary frames.
fn datagrams() -> Vec<Vec<u8>> {
    let frame = |source, size| Packet::udp(ip(source), ip(source)).size(size).frame().unwrap();
    (1..=15).flat_map(|step| SOURCES.map(|source| frame(source, 100 * step))).collect()
}

#[test]
fn igb_filters_in_native_mode() {
    filters(&datagrams(), [cards::IGB, cards::E1000E], &[("auto", "native")]);
}

#[test]
fn e1000e_falls_back_to_generic_mode_and_doctor_says_what_that_costs() {
    filters(&datagrams(), [cards::E1000E, cards::IGB], &[("auto", "generic")]);
    let (host, nic) = take(cards::E1000E);
    let doctor = Limiter::from_env(&host).unwrap().text(&format!("doctor {nic}")).unwrap();
    assert!(doctor.contains("(e1000e) is not known") && doctor.contains("turns GRO off"));
}

#[test]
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
fn doctor_fixes_the_mtu_of_virtio_net() {
    let (host, nic) = take(cards::SPARE_VIRTIO);
    host.ip(&format!("link set {nic} mtu 9000")).unwrap();
    doctors_advice_works(&host, nic, &["MTU"]);
}

#[test]
fn doctor_turns_off_the_large_receive_offload_of_a_bond() {
    let host = Host::new().unwrap();
    host.ip("link add bond0 type bond\nlink set bond0 up").unwrap();
    output_of(host.command("ethtool").args(["-K", "bond0", "lro", "on"])).unwrap();
    doctors_advice_works(&host, "bond0", &["offloads"]);
}

#[test]
fn doctor_knows_whether_this_kernels_vmxnet3_has_native_mode() {
    let (host, nic) = take(cards::VMXNET3);
    host.ip(&format!("link set {nic} mtu 9000")).unwrap();
    let mut native = Limiter::from_env(&host).unwrap().command(&format!("run {nic} --mode native"));
    if host.read("/proc/sys/kernel/osrelease").unwrap().starts_with("6.1.") {
        Outcome::of(&mut native).assert_fails(1, &["only since Linux 6.6"]);
    } else {
        Outcome::of(&mut native).assert_fails(1, &["MTU of 9000"]);
        doctors_advice_works(&host, nic, &["MTU", "offloads"]);
    }
}
