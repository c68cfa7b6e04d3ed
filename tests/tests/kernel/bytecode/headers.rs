//! No header trick frees a packet from its source's bucket.

use ratelimit_dataplane::kernel::Outcome;
use ratelimit_tests::{Packet, ip, shapes};

use super::rig::{OVER_RATE, Rig, server, udp};

const SOURCES: [&str; 2] = ["203.0.113.7", "2001:db8::7"];
const ETHERNET: usize = 14;

/// Both sources have empty buckets.
fn spent() -> Rig {
    let mut rig = Rig::new("[default]\nrate = '1/hour'");
    assert_eq!(SOURCES.map(|source| rig.passes(&udp(source), 2)), [1, 1]);
    rig
}

#[test]
fn every_shape_of_packet_draws_on_one_bucket() {
    let mut rig = spent();
    for (name, frame) in SOURCES.into_iter().flat_map(|source| shapes::of(ip(source))) {
        assert_eq!(rig.judge(&frame), OVER_RATE, "{name}");
    }
    for (name, frame) in
        ["203.0.113.8", "2001:db8:1::7"].into_iter().flat_map(|it| shapes::of(ip(it)))
    {
        rig.now += 3600 * super::rig::SECOND;
        assert_eq!([rig.judge(&frame), rig.judge(&frame)], [Outcome::Passed, OVER_RATE], "{name}");
    }
}

#[test]
fn no_damage_that_leaves_the_source_readable_escapes() {
    let (mut rig, mut random) = (spent(), fastrand::Rng::with_seed(1));
    for (source, field) in SOURCES.into_iter().zip([12..16, 8..24]) {
        let (start, end) = (ETHERNET + field.start, ETHERNET + field.end);
        let whole = udp(source).size(120).frame().unwrap();
        for _ in 0..20_000 {
            let mut frame = whole[..random.usize(end..=whole.len())].to_vec();
            for _ in 0..random.usize(..12) {
                let at = random.usize(ETHERNET..frame.len().min(80));
                frame[at] = shapes::telling_byte(&mut random);
            }
            frame[start..end].copy_from_slice(&whole[start..end]);
            // A hop limit of 255 could make it neighbour discovery.
            frame[ETHERNET + 7] &= 0xfe;
            // The kernel refuses to test-run some frames that end within the IP header.
            frame.resize(frame.len().max(ETHERNET + if start == 26 { 20 } else { 40 }), 0);
            assert_eq!(rig.judge(&frame), OVER_RATE, "{frame:02x?}");
        }
    }
}

#[test]
fn no_number_of_vlan_tags_hides_a_source() {
    let mut rig = spent();
    for tags in 0..40 {
        assert_eq!(rig.passes(&udp(SOURCES[0]).vlans(&vec![0; tags]), 1), 0, "{tags} tags");
    }
}

#[test]
fn arp_and_genuine_neighbour_discovery_pass_even_a_deny() {
    let mut rig = Rig::new("[deny]\nsources = ['0.0.0.0/0', '::/0']");
    for (name, frame) in shapes::exempt() {
        assert_eq!(rig.judge(&frame), Outcome::Passed, "{name}");
    }
    let icmp = |kind, code| Packet::icmp(ip("fe80::7"), server("fe80::7"), kind, code).size(64);
    for imitation in [
        icmp(135, 0).hop_limit(254),
        icmp(135, 1).hop_limit(255),
        icmp(128, 0).hop_limit(255),
        icmp(138, 0).hop_limit(255),
        udp("fe80::7").ports(135 << 8, 0).hop_limit(255),
    ] {
        assert_eq!(rig.passes(&imitation, 1), 0, "{imitation:?}");
    }
}

#[test]
fn bytes_are_those_of_the_ip_packet_whatever_its_header_claims() {
    let mut rig = Rig::new("");
    let frame = |size| udp(SOURCES[0]).size(size).frame().unwrap();
    let claiming = |len: u16| [&frame(1000)[..16], &len.to_be_bytes(), &frame(1000)[18..]].concat();
    let mut padded = frame(28);
    padded.resize(60, 0);
    for (frame, bytes) in [
        (frame(9000), 9000),
        (udp(SOURCES[1]).size(100).vlans(&[1, 2]).frame().unwrap(), 100),
        (padded, 28),
        (claiming(28), 1000),
        (claiming(0), 1000),
        (claiming(u16::MAX), 1000),
    ] {
        let before = rig.counted(|_, _| true).1;
        rig.judge(&frame);
        assert_eq!(rig.counted(|_, _| true).1 - before, bytes);
    }
}
