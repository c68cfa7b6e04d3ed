//! A source is found behind link headers, in the host's tunnels, and in a NAT64 address.

use ratelimit_dataplane::kernel::{Outcome, Reason};
use ratelimit_policy::model::Access;
use ratelimit_tests::{Framing, Packet, ip};

use super::rig::{OVER_RATE, Rig, SECOND, server, udp};

const DENIED: Outcome = Outcome::Dropped(Reason::Denied);
const SOURCES: [&str; 2] = ["203.0.113.7", "2001:db8::7"];

fn ip_packet(source: &str) -> Vec<u8> {
    udp(source).size(100).bytes(Framing::Ip).unwrap()
}

fn by_version(source: &str, ipv4: u8, ipv6: u8) -> u8 {
    if ip(source).is_ipv4() { ipv4 } else { ipv6 }
}

#[test]
fn a_denied_source_is_dropped_inside_pppoe_and_mpls() {
    let mut rig = Rig::new(&format!("[deny]\nsources = {SOURCES:?}"));
    let (label, last_label) = ([0, 1, 0x10, 64], [0, 1, 0x11, 64]);
    let pppoe = [0x88, 0x64, 0x11, 0, 0, 1, 0, 102];
    for (source, expected) in
        SOURCES.map(|it| (it, DENIED)).into_iter().chain([("192.0.2.1", Outcome::Passed)])
    {
        let ppp = by_version(source, 0x21, 0x57);
        for (name, headers) in [
            ("PPPoE", [&pppoe[..], &[0, ppp]].concat()),
            ("PPPoE with a compressed protocol", [&pppoe[..], &[ppp]].concat()),
            ("PPPoE in a VLAN", [&[0x81, 0, 0, 7], &pppoe[..], &[0, ppp]].concat()),
            ("MPLS", [&[0x88, 0x47][..], &last_label].concat()),
            ("three labels", [&[0x88, 0x48][..], &label, &label, &last_label].concat()),
            ("MPLS in PPPoE", [&pppoe[..], &[0x02, 0x81], &last_label].concat()),
        ] {
            let bytes = rig.counted(|_, _| true).1;
            assert_eq!(
                rig.judge(&[&[2; 12][..], &headers, &ip_packet(source)].concat()),
                expected,
                "{name}, {source}"
            );
            assert_eq!(rig.counted(|_, _| true).1 - bytes, 100, "{name}");
        }
    }
    let too_deep =
        [&[2; 12][..], &[0x88, 0x47], &label.repeat(40), &last_label, &ip_packet(SOURCES[0])];
    assert_eq!(rig.judge(&too_deep.concat()), Outcome::Dropped(Reason::Malformed));
    // The link's own control protocol.
    assert_eq!(
        rig.judge(&[&[2; 12][..], &pppoe, &[0xc0, 0x21], &[9; 40]].concat()),
        Outcome::Passed
    );
}

#[test]
fn each_client_in_one_of_the_hosts_tunnels_has_its_own_limit() {
    let (mut rig, mut clients) = (Rig::new("[default]\nrate = '2/hour'"), 0..);
    let peers = ["198.51.100.1", "2001:db8:9::1"];
    rig.change(|policy| policy.tunnel_peers = peers.map(ip).into());
    let frame = |peer: &str, protocol, payload: &[u8]| {
        Packet::other(ip(peer), server(peer), protocol).payload(payload).frame().unwrap()
    };
    for (peer, ipv4) in peers.into_iter().flat_map(|peer| [(peer, true), (peer, false)]) {
        let ether_type = if ipv4 { [0x08, 0] } else { [0x86, 0xdd] };
        for (protocol, header) in [
            (if ipv4 { 4 } else { 41 }, vec![]),
            (47, [[0, 0], ether_type].concat()),
            (47, [&[0xb0, 0][..], &ether_type, &[0; 12]].concat()),
            (47, [&[0, 0, 0x65, 0x58][..], &[2; 12], &ether_type].concat()),
        ] {
            let number = clients.next().unwrap();
            let client =
                if ipv4 { format!("192.0.2.{number}") } else { format!("2001:db8:1:{number}::1") };
            let tunnelled = frame(peer, protocol, &[header.clone(), ip_packet(&client)].concat());
            assert_eq!(rig.passes_of([&tunnelled; 5], 0), 2, "{peer}: {protocol} {header:?}");
            assert_eq!(rig.outcome(&udp(&client)), OVER_RATE);
        }
    }
    // Anybody else is judged by the outer header, and so is what holds no IP packet.
    let of_stranger = Vec::from_iter(
        (0..5).map(|host| frame("198.51.100.2", 4, &ip_packet(&format!("10.0.0.{host}")))),
    );
    assert_eq!(rig.passes_of(&of_stranger, 0), 2);
    assert_eq!(rig.passes_of([&frame(peers[0], 47, &[0; 40]); 5], 0), 2);
}

#[test]
fn nat64_clients_are_judged_as_their_ipv4_addresses() {
    let ban = "ban = { after = 5, within = '1m', for = '1h' }";
    let mut rig = Rig::new(&format!(
        "nat64_prefixes = ['2001:db8:64::/48']\n[default]\nrate = '3/hour'\n{ban}"
    ));
    let passes = |rig: &mut Rig, sources: &[&str]| {
        Vec::from_iter(sources.iter().map(|it| rig.passes(&udp(it), 2)))
    };
    assert_eq!(
        passes(&mut rig, &["64:ff9b::192.0.2.1", "64:ff9b::192.0.2.2", "192.0.2.1"]),
        [2, 2, 1]
    );
    assert_eq!(passes(&mut rig, &["2001:db8:64:c000:2:200::", "2001:db8:64:c000:2:300::"]), [1, 2]);

    rig.passes(&udp("64:ff9b::192.0.2.1"), 10);
    assert_eq!(rig.outcome(&udp("192.0.2.1")), Outcome::Dropped(Reason::Banned));
    assert_eq!(rig.outcome(&udp("64:ff9b::192.0.2.4")), Outcome::Passed);
    let explanation = rig.simulation.filter.explain(ip("64:ff9b::192.0.2.1")).unwrap();
    assert_eq!(explanation.ban.unwrap().source.to_string(), "192.0.2.1/32");

    // An entry applies by either address, at once, and one for the IPv6 address only to that.
    rig.add_entry(Access::Allow, "198.51.100.0/24", SECOND);
    for denied in ["203.0.113.8", "64:ff9b::203.0.113.9"] {
        let translated = udp(&format!("64:ff9b::{}", denied.trim_start_matches("64:ff9b::")));
        rig.add_entry(Access::Allow, denied, SECOND);
        assert_eq!(rig.passes(&translated, 10), 10);
        rig.change(|policy| policy.entries.last_mut().unwrap().access = Access::Deny);
        assert_eq!(rig.outcome(&translated), DENIED);
    }
    assert_eq!(rig.outcome(&udp("203.0.113.9")), Outcome::Passed);
}

#[test]
fn an_override_for_a_nat64_address_has_a_bucket_of_its_own() {
    let mut rig = Rig::new(
        "[default]\nrate = '3/hour'\nban = { after = 50, within = '1m', for = '1h' }
        [[override]]\nsource = '64:ff9b::/96'\nrate = '7/hour'",
    );
    let packets = ["64:ff9b::192.0.2.1", "192.0.2.1"].map(udp);
    let mut passed = [0, 0];
    for nth in 0..40 {
        passed[nth % 2] += rig.passes(&packets[nth % 2], 1);
    }
    assert_eq!(passed, [7, 3]);
    let explanation = rig.simulation.filter.explain(ip("64:ff9b::192.0.2.1")).unwrap();
    assert_eq!(explanation.rules.iter().map(|it| (it.passed, it.dropped)).next(), Some((7, 13)));

    rig.passes(&packets[0], 50);
    assert_eq!(packets.map(|it| rig.outcome(&it)), [Outcome::Dropped(Reason::Banned); 2]);
    assert_eq!(rig.passes(&udp("64:ff9b::192.0.2.2"), 20), 7);
}
