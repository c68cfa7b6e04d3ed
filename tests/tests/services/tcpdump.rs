//! `replay` of what tcpdump and Wireshark's tools write, and tcpdump reading `capture`.

use std::fs;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread;

use ratelimit_tests::*;

const FLOODERS: [(&str, u64); 2] = [("203.0.113.7", 12), ("2001:db8:7::/64", 12)];
const LIMIT: &str = "--rate 1/min --burst 20";
/// In the last packet, so that the file shows when tcpdump has written all.
const LAST: &[u8] = b"-end-";

pub struct Tcpdump {
    process: Process,
    path: String,
}

impl Tcpdump {
    pub fn start(host: &Host, path: String, options: &str) -> Self {
        let mut command = host.command("tcpdump");
        command.args(["-Z", "root", "-U", "-B", "65536", "-w", &path]).args(options.split(' '));
        let mut process = Process::spawn(command).unwrap();
        process.wait_ready(|it| Ok(it.output()?.contains("listening on"))).unwrap();
        Self { process, path }
    }

    /// Sends a last packet, and returns the path of the file.
    pub fn end(self, bed: &Testbed) -> String {
        bed.send(&[last_packet(bed.wire.addresses(Family::V4).server).frame().unwrap()]);
        self.finish()
    }

    fn finish(mut self) -> String {
        let has_last = || fs::read(&self.path).unwrap().windows(LAST.len()).any(|it| it == LAST);
        eventually("tcpdump to write the last packet", has_last);
        self.process.signal(Signal::SIGINT).unwrap();
        assert!(self.process.wait().unwrap().success());
        assert!(self.process.output().unwrap().contains("\n0 packets dropped by kernel"));
        self.path
    }
}

/// The kernel answers these with ICMP errors, so that the capture holds both directions.
fn traffic(family: Family, server: std::net::IpAddr) -> Vec<(Packet, u64)> {
    let [flooder, polite] = match family {
        Family::V4 => ["203.0.113.7", "203.0.113.8"],
        Family::V6 => ["2001:db8:7::7", "2001:db8:8::8"],
    };
    vec![
        (Packet::udp(ip(flooder), server).size(1000), 32),
        (Packet::udp(ip(polite), server).size(1000), 20),
    ]
}

fn last_packet(server: std::net::IpAddr) -> Packet {
    Packet::udp(ip("203.0.113.9"), server).payload(LAST).size(1000)
}

#[track_caller]
fn assert_replays_right(limiter: &Limiter, path: &str, host: [std::net::IpAddr; 2]) {
    let report = limiter.json(&format!("replay {path} {LIMIT}")).unwrap();
    assert_eq!(losers(&report), FLOODERS, "{path}: {report}");
    assert_eq!(report["dropped"]["bytes"], 24_000, "{path}");
    assert_eq!(report["passed"]["bytes"], 81_000, "{path}");
    assert_eq!(report["capture"]["host"], serde_json::json!(host), "{path}");
}

#[test]
fn every_form_of_a_capture_gives_the_verdicts_of_the_running_limiter() {
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let _daemon = bed.start(&format!("{LIMIT} --dry-run"));
    let forms =
        ["-i eth0", "-i eth0 -s 64 --time-stamp-precision nano", "-i any", "-i any -y LINUX_SLL"];
    let start = |(n, form)| Tcpdump::start(&bed.server, scratch.path(&format!("{n}.pcap")), form);
    let tcpdumps: Vec<_> = forms.into_iter().enumerate().map(start).collect();
    let host = Family::BOTH.map(|family| bed.wire.addresses(family).server);
    // Only `-i any` sees this, and XDP does not.
    bed.server
        .run(|| Ok(std::net::UdpSocket::bind((host[0], 0))?.send_to(b"?", (host[0], 9))?))
        .unwrap();
    for (packet, count) in
        Family::BOTH.into_iter().zip(host).flat_map(|(family, to)| traffic(family, to))
    {
        bed.flood(&packet, Flood::of(count));
    }
    bed.flood(&last_packet(host[0]), Flood::of(1));
    assert_eq!(bed.counters(), Counters { passed: 81, dropped: 0, would_drop: 24 });

    let limiter = bed.limiter();
    for path in tcpdumps.into_iter().map(Tcpdump::finish) {
        assert_replays_right(&limiter, &path, host);
        for options in ["-F pcapng -a 1:comment --capture-comment ours", "-F nsecpcap"] {
            let converted = format!("{path}.converted");
            output_of(Command::new("editcap").args(options.split(' ')).args([&path, &converted]))
                .unwrap();
            assert_replays_right(&limiter, &converted, host);
        }
    }

    // Two interfaces in one pcapng file, with different link types and units of time.
    let merged = scratch.path("merged.pcapng");
    let parts = ["1.pcap", "2.pcap"].map(|name| scratch.path(name));
    output_of(Command::new("mergecap").args(["-w", &merged]).args(parts)).unwrap();
    let report = bed.json(&format!("replay {merged} {LIMIT}"));
    assert_eq!(losers(&report), FLOODERS, "{report}");

    let bytes = fs::read(&merged).unwrap();
    fs::write(&merged, &bytes[..bytes.len() - 10]).unwrap();
    let report = bed.json(&format!("replay {merged} {LIMIT}"));
    assert_eq!((losers(&report), &report["capture"]["cut_off"]), (FLOODERS.into(), &true.into()));
}

#[test]
fn a_capture_of_a_tunnel_is_raw_ip() {
    let (host, scratch) = (Host::new().unwrap(), Scratch::default());
    let sender = tunnel(&host, "tun0", Framing::Ip, 1).unwrap();
    let tcpdump = Tcpdump::start(&host, scratch.path("tun.pcap"), "-i tun0");
    let addresses = Family::BOTH.map(|family| Addresses::new(family, 1).server);
    for (packet, count) in
        Family::BOTH.into_iter().zip(addresses).flat_map(|(family, to)| traffic(family, to))
    {
        sender.flood(&packet, Flood::of(count)).unwrap();
    }
    sender.flood(&last_packet(addresses[0]), Flood::of(1)).unwrap();
    assert_replays_right(&Limiter::from_env(&host).unwrap(), &tcpdump.finish(), addresses);
}

#[test]
fn a_real_download_is_spared_and_a_real_upload_counts_by_its_segments() {
    const BYTES: u64 = 3_000_000;
    let (bed, scratch) = (Testbed::new(), Scratch::default());
    let ends = bed.wire.addresses(Family::V4);
    // With its offloads on, a veth hands segments over as merged as GRO does.
    output_of(bed.client.command("ethtool").args(["-K", "eth0", "tx", "on"])).unwrap();
    let replay_transfer = |download: bool| {
        let (listening, address, connecting) = match download {
            true => (&bed.client, ends.client, &bed.server),
            false => (&bed.server, ends.server, &bed.client),
        };
        let tcpdump = Tcpdump::start(
            &bed.server,
            scratch.path(&format!("{download}.pcap")),
            "-i eth0 -s 128",
        );
        let listener = listening.run(|| Ok(TcpListener::bind((address, 80))?)).unwrap();
        let opened = connecting.run(|| Ok(TcpStream::connect((address, 80))?)).unwrap();
        let accepted = listener.accept().unwrap().0;
        let (mut from, mut to) = if download { (accepted, opened) } else { (opened, accepted) };
        let sender = thread::spawn(move || io::copy(&mut io::repeat(0).take(BYTES), &mut from));
        assert_eq!(io::copy(&mut to, &mut io::sink()).unwrap(), BYTES);
        sender.join().unwrap().unwrap();
        bed.wire.sender().unwrap().flood(&last_packet(ends.server), Flood::of(1)).unwrap();
        bed.json(&format!("replay {} {LIMIT}", tcpdump.finish()))
    };

    for download in [true, false] {
        let report = replay_transfer(download);
        let counters = Counters::from_stats(&report).unwrap();
        assert!(report["capture"]["merged"].as_u64().unwrap() > 0, "{report}");
        assert!((BYTES / 1448..BYTES / 1000).contains(&counters.total()), "{report}");
        assert_eq!(counters.passed, if download { counters.total() } else { 21 }, "{report}");
    }
}

#[test]
fn tcpdump_reads_a_capture_from_a_pipe() {
    let bed = Testbed::new();
    let mut daemon = bed.start(LIMIT);
    let mut command = bed.limiter().command("capture -w - -c 12 --for 1m");
    let mut capture = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    daemon.wait_for_log("capture started");
    bed.flood(&bed.udp("203.0.113.7").size(1000), Flood::of(32));
    let mut tcpdump = Command::new("tcpdump");
    let printed = output_of(tcpdump.args(["-nt", "-r", "-"]).stdin(capture.stdout.take().unwrap()));
    assert_eq!(
        printed.unwrap(),
        "IP 203.0.113.7.40000 > 198.18.0.1.9: UDP, length 972\n".repeat(12)
    );
    let said = String::from_utf8(capture.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("12 packets captured, 0 missed"), "{said}");
}
