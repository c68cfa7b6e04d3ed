//! A million random and mutated frames through the attached program.

use fastrand::Rng;
use ratelimit_tests::{Counters, Testbed, Verdict, ip, shapes};

use super::attached;

const FRAMES: u64 = 1_000_000;
/// The kernel refuses to test-run less than an Ethernet header.
const SHORTEST: usize = 14;
const EVERY_FEATURE: &str = "
    max_sources = 1024
    new_sources = '2k/s'
    rule = [
        { name = 'trial', protocol = 'udp', rate = 50, algorithm = 'sliding-window', dry_run = true },
        { name = 'open', ports = [443], from = ['203.0.113.0/25', '2001:db8::/32'], action = 'pass' },
        { name = 'later', fragment = true, to = ['198.18.0.0/24'], action = 'drop' },
        { name = 'syn', syn = true, from = ['203.0.0.0/8'], rate = 20, ban = { after = 200, within = '1s', for = '50ms' } },
        { name = 'ping', protocol = 'icmp', to = ['2001:2::/48'], bandwidth = '1mbit', algorithm = 'fixed-window' },
    ]
    override = [{ source = '2001:db8::7', rate = 5000, algorithm = 'leaky-bucket' }]
    default = { rate = 1000, bandwidth = '1mbit', network = { rate = 2000 }, total = { rate = '20k/s' } }
    allow = { sources = ['203.0.113.255'] }
    deny = { sources = ['0.0.0.0/8', '2001:db8:ff00::/40'] }
";

fn mutated(random: &mut Rng, originals: &[shapes::Named]) -> Vec<u8> {
    let mut frame = originals[random.usize(..originals.len())].1.clone();
    match random.u8(..8) {
        0 => frame.truncate(random.usize(SHORTEST..=frame.len().min(120))),
        1 => frame.resize(random.usize(SHORTEST..3000), 0),
        // From the addresses, from the EtherType, or from the IP header on.
        2 => {
            let from = [0, 12, 14][random.usize(..3)];
            random.fill(&mut frame[from..]);
        }
        _ => {}
    }
    for _ in 0..random.usize(..6) {
        let at = random.usize(12..frame.len().min(110));
        frame[at] = shapes::telling_byte(random);
    }
    frame
}

#[test]
fn no_frame_aborts_the_program_or_escapes_the_counters() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config(EVERY_FEATURE);
    let originals =
        [shapes::of(ip("203.0.113.7")), shapes::of(ip("2001:db8::7")), shapes::exempt()];
    let (program, originals) = (attached(&bed), originals.concat());
    let run = || {
        let (mut random, mut dropped) = (Rng::with_seed(1), 0);
        for _ in 0..FRAMES {
            let frame = mutated(&mut random, &originals);
            let verdict =
                program.test_run(&frame, 1).unwrap_or_else(|why| panic!("{why:#}: {frame:02x?}"));
            dropped += u64::from(verdict == Verdict::Drop);
        }
        Ok(dropped)
    };
    let dropped = bed.server.run(run).unwrap();
    let counted @ Counters { passed, would_drop, .. } = bed.counters();
    assert_eq!((counted.dropped, passed + would_drop), (dropped, FRAMES - dropped));
    assert!(dropped > FRAMES / 10 && passed > FRAMES / 10, "{counted:?}");

    let stats = bed.json("stats");
    let reasons = stats["reasons"].as_object().unwrap().values();
    assert_eq!(reasons.map(|it| it["packets"].as_u64().unwrap()).sum::<u64>(), dropped);
    for report in ["top", "list", "status"] {
        bed.json(report);
    }
}
