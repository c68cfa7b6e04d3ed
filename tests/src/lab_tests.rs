//! The lab itself, with no limiter: the kernel is the judge of its packets.

use std::net::UdpSocket;
use std::path::Path;
use std::time::Duration;

use crate::*;

const SOURCES: [&str; 2] = ["203.0.113.7", "2001:db8::7"];

fn listen(host: &Host) -> UdpSocket {
    let socket = host.run(|| Ok(UdpSocket::bind("[::]:9")?)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    socket
}

#[test]
fn a_wire_carries_exactly_what_is_sent() {
    let bed = Testbed::new();
    for source in SOURCES {
        let flood = Flood::of(3000).sources(Sources::Cycle(3));
        let (sent, delivered) = bed.flood(&bed.udp(source).vlans(&[5, 6]), flood);
        assert_eq!((sent.packets, delivered.packets, delivered.of(ip(source))), (3000, 3000, 1000));
    }
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(bed.wire.arrived().unwrap(), 6000);
}

#[test]
fn a_paced_flood_ends_on_time_and_random_sources_never_repeat() {
    let bed = Testbed::new();
    let flood = Flood::lasting(Duration::from_millis(300)).rate(10_000).sources(Sources::RANDOM);
    let (sent, delivered) = bed.flood(&bed.udp(SOURCES[0]), flood);
    assert!((1..=3000).contains(&sent.packets), "{sent:?}");
    assert_eq!(delivered.by_source.len() as u64, sent.packets);
}

#[test]
fn forged_packets_have_valid_checksums() {
    let bed = Testbed::new();
    let socket = listen(&bed.server);
    for packet in [bed.udp(SOURCES[0]).options(&[1; 8]), bed.udp(SOURCES[1]).extension(60, 8)] {
        bed.flood(&packet.payload(b"odd"), Flood::of(100).sources(Sources::RANDOM));
        for _ in 0..100 {
            assert_eq!(socket.recv(&mut [0; 16]).unwrap(), 3);
        }
    }
}

#[test]
fn fragments_reassemble() {
    let bed = Testbed::new();
    let socket = listen(&bed.server);
    for source in SOURCES {
        bed.send(&bed.udp(source).payload(&[7; 3000]).fragments(Framing::Ethernet, 1024).unwrap());
        assert_eq!(socket.recv(&mut [0; 4096]).unwrap(), 3000);
    }
}

#[test]
fn sockets_talk_with_and_without_discovery() {
    for discovery in [false, true] {
        let bed = Testbed::with(WireOptions { discovery, ..WireOptions::default() });
        let socket = listen(&bed.server);
        let client = listen(&bed.client);
        for family in Family::BOTH {
            let ends = bed.wire.addresses(family);
            client.send_to(b"?", (ends.server, 9)).unwrap();
            let (_, from) = socket.recv_from(&mut [0]).unwrap();
            assert_eq!(from.ip().to_canonical(), ends.client);
            socket.send_to(b"!", from).unwrap();
            assert_eq!(client.recv(&mut [0]).unwrap(), 1);
        }
    }
}

#[test]
fn tunnels_deliver() {
    let host = Host::new().unwrap();
    let socket = listen(&host);
    for (network, name, framing) in [(1, "tun0", Framing::Ip), (2, "tap0", Framing::Ethernet)] {
        let sender = tunnel(&host, name, framing, network).unwrap();
        let receiver = Receiver::open(&host, name, framing).unwrap();
        let ends = Addresses::new(Family::V4, network);
        sender.flood(&Packet::udp(ends.client, ends.server).size(100), Flood::of(1)).unwrap();
        assert_eq!(socket.recv(&mut [0; 128]).unwrap(), 72);
        assert_eq!(receiver.take().unwrap().of(ends.client), 1);
    }
}

#[test]
fn a_hosts_files_and_processes_are_its_own() {
    let (host, other) = (Host::new().unwrap(), Host::new().unwrap());
    for folder in ["/etc/ratelimit", "/run/ratelimit", "/var/lib/ratelimit"] {
        let file = Path::new(folder).join("left-by-a-test");
        host.write(&file, "mine").unwrap();
        assert_eq!(output_of(host.command("cat").arg(&file)).unwrap(), "mine");
        assert!(other.read(&file).is_err() && !file.exists());
    }
    let mut sleep = host.command("sleep");
    sleep.arg("60");
    let process = Process::spawn(sleep).unwrap();
    let entry = format!("/proc/{}", process.id());
    assert!(Path::new(&entry).exists());
    drop(process);
    assert!(!Path::new(&entry).exists());
}
