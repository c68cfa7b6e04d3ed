use std::{fs, time::Duration};

use etherparse::{PacketBuilder, TcpOptionElement};
use pcap_file::{
    DataLink,
    pcap::{PcapHeader, PcapPacket, PcapWriter},
};
use proptest::prelude::*;
use ratelimit_common::flow::Connection;
use ratelimit_lab::{Framing, Packet, TcpFlags, write_capture};
use ratelimit_testing::{assert_refused, parsed, seeded};
use tempfile::NamedTempFile;

use super::*;

const HOST: &str = "192.0.2.1";
const PEER: &str = "203.0.113.7";

fn udp(from: &str, to: &str, ports: (u16, u16)) -> Packet {
    Packet::udp(parsed(from), parsed(to)).ports(ports.0, ports.1)
}

fn tcp(from: &str, to: &str, ports: (u16, u16), flags: TcpFlags) -> Packet {
    Packet::tcp(parsed(from), parsed(to), flags).ports(ports.0, ports.1)
}

/// One frame in each millisecond.
fn file(frames: impl IntoIterator<Item = Vec<u8>>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    write_capture(file.path(), (0..).map(Duration::from_millis).zip(frames)).unwrap();
    file
}

fn file_of(packets: &[Packet]) -> NamedTempFile {
    file(packets.iter().map(|packet| packet.frame().unwrap()))
}

fn known_host() -> Known {
    Known { host: vec![parsed(HOST)], ..Known::default() }
}

/// The length of each packet received, and whether it is a reply.
fn play(file: &NamedTempFile, known: Known) -> Result<(Vec<(u32, bool)>, Summary)> {
    let mut all = Vec::new();
    let summary = Recording::open(file.path(), known)?.play("", |received| {
        all.push((received.len, received.is_reply()));
        Ok(())
    })?;
    Ok((all, summary))
}

fn inferred(packets: &[Packet], local: &[&str]) -> String {
    let known = Known { local: local.iter().map(|it| parsed(it)).collect(), ..Known::default() };
    Recording::open(file_of(packets).path(), known).unwrap().host().iter().join(" ")
}

fn replies(packets: &[Packet]) -> Vec<bool> {
    play(&file_of(packets), known_host()).unwrap().0.iter().map(|(_, reply)| *reply).collect()
}

fn lengths(file: &NamedTempFile, mtu: Option<u32>) -> Vec<u32> {
    play(file, Known { mtu, ..known_host() }).unwrap().0.iter().map(|(len, _)| *len).collect()
}

fn exchange(client: &str, server: &str) -> [Packet; 2] {
    [udp(client, server, (40000, 53)), udp(server, client, (53, 40000))]
}

#[test]
fn of_two_hosts_the_server_is_taken_unless_this_machine_is_the_other() {
    let [question, answer] = exchange(PEER, HOST);
    assert_eq!(inferred(&[question.clone(), answer.clone()], &[]), HOST);
    assert_eq!(inferred(&[answer.clone(), question.clone()], &[]), HOST);
    assert_eq!(inferred(&[question, answer], &[PEER]), PEER);
}

#[test]
fn a_host_that_only_asks_is_found_by_its_peers() {
    let packets = [exchange(HOST, PEER), exchange(HOST, "203.0.113.8")].concat();
    assert_eq!(inferred(&packets, &[]), HOST);
}

#[test]
fn a_flooder_of_several_addresses_is_not_the_host() {
    let packets = ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(|to| udp(PEER, to, (53, 40000)));
    assert_eq!(inferred(&packets, &[]), "192.0.2.1 192.0.2.2 192.0.2.3");
}

#[test]
fn a_forged_flood_does_not_hide_a_quiet_address() {
    let mut packets = exchange("2001:db8:7::7", "2001:db8::1").to_vec();
    packets.extend(
        (0..40_000).map(|n| Packet::udp([10, 0, (n >> 8) as u8, n as u8].into(), parsed(HOST))),
    );
    packets.push(udp("198.51.100.1", "224.0.0.251", (5353, 5353)));
    assert_eq!(inferred(&packets, &[]), "192.0.2.1 2001:db8::1");
}

#[test]
fn the_traffic_of_a_whole_network_needs_the_option() {
    let pair = |n: u16| {
        Packet::udp(
            [10, 0, (n >> 8) as u8, n as u8].into(),
            [10, 1, (n >> 8) as u8, n as u8].into(),
        )
    };
    assert_refused(
        play(&file_of(&Vec::from_iter((0..300).map(pair))), Known::default()),
        &["--host"],
    );
}

#[test]
fn replies_are_those_of_connections_that_the_host_opened() {
    use TcpFlags::*;
    let (out, back) = (
        |ports, flags| tcp(HOST, PEER, ports, flags),
        |ports, flags| tcp(PEER, HOST, ports, flags),
    );
    assert_eq!(
        replies(&[out((5000, 443), Syn), back((443, 5000), Ack), back((443, 5001), Ack)]),
        [true, false]
    );
    assert_eq!(replies(&[out((40000, 443), Ack), back((443, 40000), Ack)]), [true]);
    assert_eq!(
        replies(&[back((443, 40000), Ack), out((40000, 443), Rst), back((443, 40000), Ack)]),
        [false; 2]
    );
    let accepted = [
        back((443, 40000), Syn),
        out((40000, 443), SynAck),
        out((40000, 443), Ack),
        back((443, 40000), Ack),
    ];
    assert_eq!(replies(&accepted), [false; 2]);

    assert_eq!(replies(&exchange(HOST, PEER)), [true]);
    let (out, back) = (udp(HOST, PEER, (51820, 41000)), udp(PEER, HOST, (41000, 51820)));
    assert_eq!(replies(&[back.clone(), out, back]), [false; 2]);
}

fn connections(frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<Connection> {
    let mut all = Vec::new();
    let recording = Recording::open(file(frames).path(), known_host()).unwrap();
    recording
        .play("", |received| {
            all.push(received.connection);
            Ok(())
        })
        .unwrap();
    all
}

fn frames(packets: &[Packet]) -> Vec<Vec<u8>> {
    packets.iter().map(|packet| packet.frame().unwrap()).collect()
}

#[test]
fn a_connection_is_established_by_the_ack_that_fits_the_syn_ack() {
    let segment = |from, to, ports, flags, numbers: [u32; 2]| {
        let mut frame = tcp(from, to, ports, flags).frame().unwrap();
        frame[38..46].copy_from_slice(numbers.map(u32::to_be_bytes).as_flattened());
        frame
    };
    let back = |flags, acknowledged| segment(PEER, HOST, (40000, 80), flags, [0, acknowledged]);
    let syn_ack = segment(HOST, PEER, (80, 40000), TcpFlags::SynAck, [700, 1]);
    let [wrong, right, later] = [5, 701, 9000].map(|number| back(TcpFlags::Ack, number));
    let handshake = [back(TcpFlags::Syn, 0), syn_ack];
    assert_eq!(
        connections([&handshake[..], &[right.clone(), later]].concat()),
        [Connection::NONE, Connection::ESTABLISHED, Connection::ESTABLISHED]
    );
    // There is only one guess.
    assert_eq!(connections([&handshake[..], &[wrong, right]].concat()), [Connection::NONE; 3]);
}

#[test]
fn a_server_s_clients_send_no_replies_even_if_it_is_the_first_to_be_captured() {
    let (out, back) = (udp(HOST, PEER, (27015, 27005)), udp(PEER, HOST, (27005, 27015)));
    assert_eq!(replies(&[out.clone(), back.clone(), out, back]), [false; 2]);
    let (out, back) = (udp(HOST, PEER, (5300, 53)), udp(PEER, HOST, (53, 5300)));
    assert_eq!(replies(&[back.clone(), out.clone(), back.clone()]), [false; 2]);
    assert_eq!(replies(&[out, back]), [true]);
}

#[test]
fn pings_errors_and_fragments_are_replies_only_if_the_host_sent_something() {
    let icmp = |from, to, kind| Packet::icmp(parsed(from), parsed(to), kind, 0);
    let [question, answer] = exchange(HOST, PEER);
    let error = icmp("10.0.0.1", HOST, 3).payload(&question.bytes(Framing::Ip).unwrap()[..28]);
    let mut arriving = frames(&[icmp(PEER, HOST, 0), error]);
    arriving.extend(answer.size(2900).fragments(Framing::Ethernet, 1480).unwrap());
    assert_eq!(connections(arriving.clone()), [Connection::NONE; 4]);
    let asked = [frames(&[icmp(HOST, PEER, 8), question]), arriving].concat();
    assert_eq!(connections(asked), [Connection::OWN; 4]);
}

#[test]
fn merged_segments_are_split_by_the_smaller_of_mtu_and_mss() {
    let merged = tcp(PEER, HOST, (40000, 80), TcpFlags::Ack).size(40 + 3000);
    let alone = file_of(std::slice::from_ref(&merged));
    assert_eq!(lengths(&alone, None), [1500, 1500, 120]);
    assert_eq!(lengths(&alone, Some(9000)), [3040]);

    let syn = |from: &str, to: &str, mss| {
        let [from, to] = [from, to].map(|it| parsed::<std::net::Ipv4Addr>(it).octets());
        let tcp = PacketBuilder::ethernet2([2; 6], [2; 6]).ipv4(from, to, 64).tcp(1, 2, 0, 0).syn();
        let mut frame = Vec::new();
        let tcp = tcp.options(&[TcpOptionElement::MaximumSegmentSize(mss)]).unwrap();
        tcp.write(&mut frame, &[]).unwrap();
        frame
    };
    let merged = merged.frame().unwrap();
    assert_eq!(
        lengths(&file([syn(PEER, HOST, 1000), merged.clone()]), None),
        [44, 1040, 1040, 1040]
    );
    assert_eq!(lengths(&file([syn(HOST, PEER, 8960), merged]), None), [3040]);
}

#[test]
fn a_jumbo_datagram_is_one_packet_unless_the_mtu_rules_that_out() {
    let file = file_of(&[udp(PEER, HOST, (1, 2)).size(28 + 2 * 1472)]);
    assert_eq!(lengths(&file, None), [2972]);
    assert_eq!(lengths(&file, Some(1500)), [1500, 1500]);
}

fn file_with_link(datalink: DataLink, records: &[Vec<u8>]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let header = PcapHeader { datalink, ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(file.as_file(), header).unwrap();
    for record in records {
        let packet = PcapPacket::new(Duration::ZERO, record.len() as u32, record).unwrap();
        writer.write_packet(&packet).unwrap();
    }
    file
}

/// As `tcpdump -i any` writes it.
fn cooked(interface: u8, kind: u8, packet: &Packet) -> Vec<u8> {
    let header = [8, 0, 0, 0, 0, 0, 0, interface, 0, 1, kind, 6];
    [&header, &[0; 8][..], &packet.bytes(Framing::Ip).unwrap()].concat()
}

#[test]
fn what_a_host_forwards_to_a_container_counts_once_and_the_answers_not_at_all() {
    let ([question, answer], inner) = (exchange(PEER, HOST), exchange(PEER, "172.17.0.2"));
    let records = [
        cooked(2, libc::PACKET_HOST, &question),
        cooked(3, libc::PACKET_OUTGOING, &inner[0]),
        cooked(3, libc::PACKET_HOST, &inner[1]),
        cooked(2, libc::PACKET_OUTGOING, &answer),
    ];
    let file = file_with_link(DataLink::LINUX_SLL2, &records);
    let (received, summary) = play(&file, Known::default()).unwrap();
    assert_eq!((received.len(), summary.host), (1, vec![parsed(HOST)]));
}

#[test]
fn frames_for_a_neighbour_are_not_the_hosts() {
    let frame = |from, to| udp(from, to, (1, 2)).frame().unwrap();
    let mut overheard = frame("203.0.113.9", "192.0.2.2");
    overheard[5] ^= 1;
    let file = file([frame(PEER, HOST), frame("203.0.113.8", HOST), overheard]);
    let (received, summary) = play(&file, Known::default()).unwrap();
    assert_eq!((received.len(), summary.left_out.for_others), (2, 1));
}

#[test]
fn a_packet_counts_once_however_many_interfaces_show_it() {
    let on = |interface| cooked(interface, libc::PACKET_HOST, &udp(PEER, HOST, (1, 2)));
    let file = file_with_link(DataLink::LINUX_SLL2, &[on(2), on(3), on(2), on(3)]);
    let (received, summary) = play(&file, Known::default()).unwrap();
    assert_eq!((received.len(), summary.left_out.repeated), (2, 2));
}

#[test]
fn what_cannot_be_used_is_refused_with_the_remedy() {
    let refused = |file: NamedTempFile, parts| assert_refused(play(&file, known_host()), parts);
    let holding = |bytes: &[u8]| {
        let file = NamedTempFile::new().unwrap();
        fs::write(file.path(), bytes).unwrap();
        file
    };
    refused(holding(b""), &["empty"]);
    refused(holding(b"12:00:00.000000 IP 192.0.2.7.53 > 192.0.2.1.53"), &["neither pcap", "-w"]);
    refused(file([]), &["no packets"]);
    refused(file_of(&[udp(PEER, "192.0.2.2", (1, 2))]), &["none of its packets", HOST]);
    refused(file_with_link(DataLink::IEEE802_11, &[vec![0; 50]]), &["IEEE802_11"]);
    refused(file_with_link(DataLink::RAW, &[vec![0x45; 19]]), &["-s 128"]);
    let whole = fs::read(file_of(&[udp(PEER, HOST, (1, 2))]).path()).unwrap();
    refused(holding(&[whole, vec![0x7f; 5 << 20]].concat()), &["damaged after packet 1", "-c 1"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_never_panics_and_every_record_is_accounted_for(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..12),
    ) {
        let v6 = udp("2001:db8:7::7", "2001:db8::1", (1, 2)).extension(60, 160);
        let merged = tcp(PEER, HOST, (1, 2), TcpFlags::Syn).vlans(&[5]).size(4000);
        let file = file_of(&[v6, merged, udp(HOST, PEER, (2, 1)).options(&[1; 8])]);
        let mut bytes = fs::read(file.path()).unwrap();
        for (index, byte) in changes {
            *index.get_mut(&mut bytes) = byte;
        }
        fs::write(file.path(), bytes).unwrap();
        if let Ok((received, it)) = play(&file, Known { mtu: Some(65535), ..Known::default() }) {
            let left = it.left_out;
            let left = left.sent_by_host + left.for_others + left.repeated + left.not_ip + left.unreadable;
            prop_assert!(it.merged > 0 || received.len() as u64 + left == it.records);
        }
        play(&file, known_host()).ok();
    }
}

#[test]
fn a_compressed_capture_counts_up_to_where_it_is_cut_off() {
    let packets: Vec<_> = (1..=6000).map(|n| udp(PEER, HOST, (n, 53))).collect();
    let plain = fs::read(file_of(&packets).path()).unwrap();
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut encoder, bytes).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |bytes: &[u8]| {
        ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
    };
    let received = |bytes: &[u8]| {
        let file = NamedTempFile::new().unwrap();
        fs::write(file.path(), bytes).unwrap();
        play(&file, Known::default()).map(|(_, summary)| (summary.received, summary.cut_off))
    };
    let (head, tail) = plain.split_at(1000);
    let skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab".to_vec();
    for packed in [[gzip(head), gzip(tail)].concat(), [skippable, zstd(head), zstd(tail)].concat()]
    {
        assert_eq!(received(&packed).unwrap(), (6000, false));
        let (count, cut_off) = received(&packed[..packed.len() - 100]).unwrap();
        assert!(cut_off && (4000..6000).contains(&count), "{count}");
    }
    assert_refused(received(&gzip(b"plain text, and no capture")), &["neither pcap nor pcapng"]);
}
