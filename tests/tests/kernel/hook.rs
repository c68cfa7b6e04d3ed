//! The egress hook's life. It is a tcx link or a clsact filter, depending on the kernel.

use std::net::UdpSocket;

use ratelimit_tests::{
    Daemon, Family, Packet, Signal, Testbed, Verdict, eventually, output_of, repeat_during, sockets,
};

const STRICT: &str = "--rate 1/hour --burst 1";
const TRIES: usize = 8;

/// As `doctor` sees it.
fn is_hooked(bed: &Testbed, interface: &str) -> bool {
    bed.run(&format!("doctor {interface}")).stdout.contains("attached as a ")
}

fn tc(bed: &Testbed, arguments: &str) -> String {
    output_of(bed.server.command("tc").args(arguments.split(' '))).unwrap()
}

/// Sends a datagram from an unconnected socket, which only the hook can know of. Returns the reply.
fn request(bed: &Testbed, peer: &UdpSocket, port: u16) -> Packet {
    let ends = bed.wire.addresses(Family::V4);
    sockets::tell(
        &sockets::udp(&bed.server, ends.server, port),
        peer.local_addr().unwrap(),
        peer,
        1,
    );
    Packet::udp(ends.client, ends.server).ports(53, port)
}

fn peer(bed: &Testbed) -> UdpSocket {
    sockets::udp(&bed.client, bed.wire.addresses(Family::V4).client, 53)
}

#[test]
fn it_outlasts_a_crash_and_is_adopted_with_its_flows_and_no_gap() {
    let bed = Testbed::new();
    let (mut daemon, peer) = (bed.start(STRICT), peer(&bed));
    let mut replies = vec![request(&bed, &peer, 2000)];
    daemon.kill();
    replies.push(request(&bed, &peer, 2001));
    let mut ports = 2002..4000;
    let ask = || {
        replies.extend(ports.next().map(|port| request(&bed, &peer, port)));
        std::thread::sleep(std::time::Duration::from_millis(2));
    };
    repeat_during(ask, || assert!(bed.start(STRICT).end(Signal::SIGUSR2).success()));
    let mut daemon = bed.start(STRICT);
    assert!(!daemon.log().contains("watching"), "it attached anew");
    // Twice each, since the limit lets one packet through.
    let frames: Vec<_> =
        replies.iter().flat_map(|it| [it, it]).map(|it| it.frame().unwrap()).collect();
    assert!(bed.verdicts(&frames).iter().all(|&verdict| verdict == Verdict::Pass));
    assert!(tc(&bed, "filter show dev eth0 egress").matches("ratelimit:").count() <= 1);

    daemon.stop();
    assert!(!is_hooked(&bed, "eth0") && !tc(&bed, "qdisc show").contains("clsact"));
}

#[test]
fn it_goes_with_the_last_interface_with_or_without_a_daemon() {
    let bed = Testbed::new();
    let _wires = [1, 2].map(|network| bed.add_wire(network));
    bed.server.ip("link add bare type veth peer name later").unwrap();
    let mut daemon = bed.start(&format!("eth1 {STRICT}"));
    assert_eq!(["eth2", "bare", "lo"].map(|it| is_hooked(&bed, it)), [true, false, false]);
    bed.server.ip("address add 198.18.9.1/24 dev later").unwrap();
    eventually("the hook to come", || is_hooked(&bed, "later"));
    bed.server.ip("address flush dev later").unwrap();
    eventually("the hook to go", || !is_hooked(&bed, "later"));

    for has_daemon in [true, false] {
        if !has_daemon {
            bed.ok("reload");
            daemon.kill();
        }
        bed.ok("detach eth1");
        assert!(is_hooked(&bed, "eth0"));
        bed.ok("detach eth0");
        assert!(!is_hooked(&bed, "eth0") && !is_hooked(&bed, "eth2"));
        assert!(!tc(&bed, "qdisc show").contains("clsact"));
    }
}

#[test]
fn it_lives_beside_other_filters_and_other_instances() {
    let bed = Testbed::new();
    let (_second, peer) = (bed.add_wire(1), peer(&bed));
    // It matches every packet, which ends the chain.
    tc(&bed, "qdisc add dev eth0 clsact");
    tc(&bed, "filter add dev eth0 egress prio 2 u32 match u32 0 0 flowid 1:1");
    let theirs = tc(&bed, "filter show dev eth0 egress");
    let mut daemon = bed.start(STRICT);
    let mut other = Daemon(bed.limiter().start("eth1 --instance other").unwrap());
    assert_eq!(bed.passes(&request(&bed, &peer, 2000), TRIES), TRIES);
    daemon.stop();
    assert!(bed.ok("--instance other doctor eth1").contains("attached as a "));
    other.stop();
    assert_eq!(tc(&bed, "filter show dev eth0 egress"), theirs);
    assert!(!tc(&bed, "qdisc show dev eth1").contains("clsact"));
}

/// With tcx the qdiscs do not matter.
#[test]
fn an_ingress_qdisc_is_left_alone_and_a_missing_hook_is_reported() {
    let bed = Testbed::new();
    let peer = peer(&bed);
    tc(&bed, "qdisc add dev eth0 ingress");
    let doctor = bed.ok("doctor eth0");
    let (mut daemon, has_tcx) = (bed.start(STRICT), doctor.contains("tcx"));
    assert_eq!(tc(&bed, "filter show dev eth0 ingress"), "");
    assert_eq!(bed.passes(&bed.udp("203.0.113.7"), TRIES), 1);
    for text in [doctor, bed.ok("status"), daemon.log()] {
        assert_eq!(text.contains("`ingress` qdisc"), !has_tcx, "{text}");
    }

    tc(&bed, "qdisc del dev eth0 ingress");
    tc(&bed, "qdisc add dev eth0 clsact");
    bed.ok("reload");
    assert_eq!(bed.passes(&request(&bed, &peer, 2000), TRIES), TRIES);
    assert!(!bed.ok("status").contains("egress hook"));
    daemon.stop();
    assert!(tc(&bed, "qdisc show dev eth0").contains("clsact"), "it removed another's qdisc");
}

#[test]
fn a_hook_that_another_tool_removes_is_reported_and_comes_back_with_a_reload() {
    let bed = Testbed::new();
    let (_daemon, peer) = (bed.start(STRICT), peer(&bed));
    let remove = "rm /sys/fs/bpf/ratelimit/default/hooks/* || tc qdisc del dev eth0 clsact";
    output_of(bed.server.command("sh").args(["-c", remove])).unwrap();
    let status = bed.ok("status");
    assert!(status.contains("lost the egress hook") && status.contains("established"), "{status}");
    bed.ok("reload");
    assert!(!bed.ok("status").contains("egress hook"));
    assert_eq!(bed.passes(&request(&bed, &peer, 2000), TRIES), TRIES);
}
