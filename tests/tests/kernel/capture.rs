//! `capture`, of real packets.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use ratelimit_tests::*;
use serde_json::{Value, json};

const FLOODER: &str = "203.0.113.7";

fn start_capture(limiter: &Limiter, options: &str) -> Process {
    let mut capture =
        Process::spawn(limiter.command(&format!("capture --json {options}"))).unwrap();
    capture.wait_ready(|it| Ok(it.output()?.contains("Capturing"))).unwrap();
    capture
}

#[track_caller]
fn summary(mut capture: Process) -> Value {
    let (status, output) = (capture.wait().unwrap(), capture.output().unwrap());
    assert!(status.success(), "{output}");
    serde_json::from_str(output.lines().last().unwrap()).unwrap()
}

fn interrupt(mut capture: Process) -> Value {
    capture.signal(Signal::SIGINT).unwrap();
    summary(capture)
}

#[test]
fn the_dropped_packets_are_written_also_in_a_dry_run() {
    for flags in ["", "--dry-run"] {
        let (bed, scratch) = (Testbed::new(), Scratch::default());
        let _daemon = bed.start(&format!("--rate 1/min --burst 20 {flags}"));
        let (path, started) = (scratch.path("out.pcap"), SystemTime::UNIX_EPOCH.elapsed().unwrap());
        let capture = start_capture(&bed.limiter(), &format!("-w {path}"));
        let numbered =
            |n: u8| bed.udp(FLOODER).payload(&[n]).size(40 * usize::from(n)).frame().unwrap();
        let frames: Vec<_> = (0..32).map(numbered).collect();
        bed.send(&frames);
        assert_eq!(interrupt(capture), json!({"captured": 12, "missed": 0}));

        let packets = read_pcap(&path);
        assert_eq!(packets.len(), 12);
        for (packet, frame) in packets.iter().zip(&frames[20..]) {
            assert_eq!((packet.data(), packet.orig_len() as usize), (&frame[..480], frame.len()));
            assert!(
                (started..SystemTime::UNIX_EPOCH.elapsed().unwrap()).contains(&packet.timestamp())
            );
        }
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn captured_and_missed_add_up_to_the_drops_also_across_a_change() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let _daemon = bed.start("--rate 1/min");
    let (path, frame) = (scratch.path("out.pcap"), bed.udp(FLOODER).frame().unwrap());
    let capture = start_capture(&bed.limiter(), &format!("-w {path} -c 10000000"));
    bed.ok(&format!("deny {FLOODER}"));
    bed.test_run(&frame, 500_000);
    let summary = interrupt(capture);
    let [captured, missed] = ["captured", "missed"].map(|key| summary[key].as_u64().unwrap());
    assert_eq!((captured + missed, read_pcap(&path).len() as u64), (500_000, captured));
    assert!(captured >= 2000 && missed > 0, "{summary}");
}

#[test]
fn it_ends_by_itself_after_a_count_or_a_time() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let _daemon = bed.start("--rate 1/min");
    let path = scratch.path("out.pcap");
    let capture = start_capture(&bed.limiter(), &format!("-w {path} -c 5"));
    bed.flood(&bed.udp(FLOODER), Flood::of(32));
    assert_eq!(summary(capture)["captured"], 5);
    assert_eq!(read_pcap(&path).len(), 5);

    assert_eq!(bed.json(&format!("capture -w {path} --for 200ms"))["captured"], 0);
    assert!(read_pcap(&path).is_empty());
}

#[test]
fn a_killed_client_leaves_no_tap_behind() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let mut daemon = bed.start("--rate 1/min");
    let descriptors = format!("/proc/{}/fdinfo", daemon.0.id());
    let rings = || {
        let infos = fs::read_dir(&descriptors)
            .unwrap()
            .flatten()
            .flat_map(|it| fs::read_to_string(it.path()));
        infos.filter(|info| info.contains("map_type:\t27\n")).count()
    };
    let (idle, path) = (rings(), scratch.path("out.pcap"));
    let capture = start_capture(&bed.limiter(), &format!("-w {path}"));
    assert_eq!(rings(), idle + 1);

    let other = scratch.path("earlier.pcap");
    fs::write(&other, "kept").unwrap();
    bed.run(&format!("capture -w {other}")).assert_fails(1, &["another `capture`"]);
    assert_eq!(fs::read_to_string(&other).unwrap(), "kept");

    drop(capture);
    daemon.wait_for_log("capture ended");
    eventually("the ring to be freed", || rings() == idle);
    bed.flood(&bed.udp(FLOODER), Flood::of(32));
    assert_eq!(
        interrupt(start_capture(&bed.limiter(), &format!("-w {path}"))),
        json!({"captured": 0, "missed": 0})
    );
}

#[test]
fn the_daemons_death_is_an_error_that_leaves_a_whole_file() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let mut daemon = bed.start("--rate 1/min");
    let path = scratch.path("out.pcap");
    let mut capture = start_capture(&bed.limiter(), &format!("-w {path}"));
    bed.flood(&bed.udp(FLOODER), Flood::of(2));
    eventually("the packet to be written", || fs::metadata(&path).unwrap().len() > 24);
    daemon.kill();
    assert_eq!(capture.wait().unwrap().code(), Some(1));
    assert!(capture.output().unwrap().contains("broke off"));
    assert_eq!(read_pcap(&path).len(), 1);
}

#[test]
fn packets_of_a_tunnel_get_an_ethernet_header() {
    let (host, scratch) = (Host::new().unwrap(), Scratch::default());
    let sender = tunnel(&host, "tun0", Framing::Ip, 1).unwrap();
    let (limiter, path) = (Limiter::from_env(&host).unwrap(), scratch.path("out.pcap"));
    let _daemon = limiter.start("tun0 --rate 1/min").unwrap();
    let capture = start_capture(&limiter, &format!("-w {path} -c 2"));
    let packets = Family::BOTH
        .map(|family| Addresses::new(family, 1))
        .map(|it| Packet::udp(it.client, it.server));
    for packet in &packets {
        sender.flood(packet, Flood::of(2)).unwrap();
    }
    assert_eq!(summary(capture)["captured"], 2);
    for (captured, packet) in read_pcap(&path).iter().zip(packets) {
        assert_eq!(captured.data()[12..], packet.frame().unwrap()[12..]);
    }
}
