//! What reaches the network stack, in native and in generic mode.

use std::{net::UdpSocket, time::Duration};

use ratelimit_tests::{Counters, Family, Flood, Testbed, Verdict, WireOptions, ip, shapes};

const MODES: [&str; 2] = ["native", "generic"];
const SOURCES: [&str; 2] = ["203.0.113.7", "2001:db8::7"];

#[test]
fn of_32_packets_against_a_burst_of_20_exactly_20_arrive() {
    for mode in MODES {
        let bed = Testbed::new();
        let _daemon = bed.start(&format!("--rate 1/min --burst 20 --mode {mode}"));
        assert_eq!(bed.json("status")["interfaces"][0]["mode"], mode);
        for source in SOURCES {
            assert_eq!(bed.flood(&bed.udp(source), Flood::of(32)).1.packets, 20, "{mode}");
        }
        assert_eq!(bed.counters(), Counters { passed: 40, dropped: 24, would_drop: 0 });
        let top = bed.json("top");
        assert_eq!((&top[0]["source"], &top[0]["dropped"]), (&SOURCES[0].into(), &12.into()));
    }
}

#[test]
fn no_shape_of_packet_escapes_its_bucket() {
    for mode in MODES {
        let bed = Testbed::new();
        let _daemon = bed.start(&format!("--rate 1/hour --mode {mode}"));
        for source in SOURCES {
            let frames: Vec<_> = shapes::of(ip(source)).into_iter().map(|it| it.1).collect();
            assert_eq!(bed.send(&frames).packets, 1, "{mode}, {source}");
        }
    }
}

#[test]
fn test_runs_give_the_verdicts_of_the_wire() {
    let config = "rule = [
        { name = 'syn', syn = true, action = 'pass' },
        { name = 'discard', protocol = 'udp', ports = [9], action = 'drop' },
        { name = 'later', fragment = true, action = 'drop' },
    ]";
    for mode in MODES {
        let bed = Testbed::new();
        let _daemon = bed.start_with_config(&format!("mode = '{mode}'\n{config}"));
        let frames = SOURCES.map(|source| shapes::of(ip(source))).concat();
        let (names, frames): (Vec<_>, Vec<_>) = frames.into_iter().unzip();
        let verdicts = bed.verdicts(&frames);
        assert!(verdicts.contains(&Verdict::Pass) && verdicts.contains(&Verdict::Drop));
        let bytes =
            || ["passed", "dropped"].map(|it| bed.json("stats")[it]["bytes"].as_u64().unwrap());
        let in_test_runs = bytes();
        for ((name, frame), verdict) in names.iter().zip(&frames).zip(verdicts) {
            assert_eq!(bed.send(&[frame]).packets == 1, verdict == Verdict::Pass, "{mode}: {name}");
        }
        assert_eq!(bytes(), in_test_runs.map(|it| 2 * it), "{mode}");
    }
}

#[test]
fn jumbo_frames_count_with_all_their_bytes() {
    for mode in MODES {
        let bed = Testbed::with(WireOptions { mtu: 9000, ..WireOptions::default() });
        let _daemon = bed.start(&format!("--bandwidth 8bit --bandwidth-burst 45KB --mode {mode}"));
        for source in SOURCES {
            assert_eq!(bed.flood(&bed.udp(source).size(9000), Flood::of(8)).1.packets, 5, "{mode}");
        }
        assert_eq!(bed.json("stats")["dropped"]["bytes"], 6 * 9000);
    }
}

#[test]
fn the_host_finds_its_neighbours_while_everybody_is_denied() {
    let bed = Testbed::with(WireOptions { discovery: true, ..WireOptions::default() });
    let _daemon = bed.start_with_config("[deny]\nsources = ['0.0.0.0/0', '::/0']");
    for family in Family::BOTH {
        let ends = bed.wire.addresses(family);
        let listener = bed.client.run(|| Ok(UdpSocket::bind((ends.client, 7))?)).unwrap();
        listener.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let send = || Ok(UdpSocket::bind((ends.server, 0))?.send_to(b"hello", (ends.client, 7))?);
        bed.server.run(send).unwrap();
        assert_eq!(listener.recv(&mut [0; 16]).unwrap(), 5, "{family:?}");
    }
}
