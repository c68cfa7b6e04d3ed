//! The reflection example keeps the kernel's reassembly queue free for the host's own answers.

use std::net::UdpSocket;
use std::thread;
use std::time::{Duration, Instant};

use ratelimit_tests::*;

const ANSWER: usize = 2900;
const STEP: Duration = Duration::from_millis(10);
/// Each sends a first and a later fragment, which makes 30,000 packets a second.
const REFLECTORS_IN_STEP: u32 = 150;

/// Half of the datagrams are whole. The others lack their first fragment, or their last.
fn reflected(bed: &Testbed, family: Family, step: u32) -> Vec<Vec<u8>> {
    let network = ip(if family == Family::V4 { "11.0.0.0" } else { "2001:db8:1000::" });
    let answer = |n: u32| {
        let source = Sources::Cycle(u32::MAX).nth(network, n.into());
        let answer =
            Packet::udp(source, bed.server_address(source)).ports(53, 1024 + n as u16 % 60_000);
        answer.size(ANSWER).fragments(Framing::Ethernet, 1448).unwrap()
    };
    let pair = |n: u32| [answer(2 * n).remove(0), answer(2 * n + n % 2).remove(1)];
    (step * REFLECTORS_IN_STEP..).take(REFLECTORS_IN_STEP as usize).flat_map(pair).collect()
}

fn own_answers_arrive(family: Family, steps: u32) {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config(include_str!("../../../examples/udp-reflection.toml"));
    let (ends, sender) = (bed.wire.addresses(family), bed.wire.sender().unwrap());
    let bind = |host: &Host, address| {
        let socket = host.run(|| Ok(UdpSocket::bind(address)?)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        socket
    };
    let resolver = bind(&bed.client, (ends.client, 53));
    // Made beforehand, since that takes longer than sending. The kernel drops what it holds already,
    // so there are enough different ones to fill its queue many times.
    let flood = Vec::from_iter((0..100).map(|step| reflected(&bed, family, step)));
    let (start, mut buffer) = (Instant::now(), [0; 2 * ANSWER]);
    for (step, frames) in (0..steps).zip(flood.iter().cycle()) {
        thread::sleep((STEP * step).saturating_sub(start.elapsed()));
        sender.send(frames).unwrap();
        if step % 10 == 9 {
            let asker = bind(&bed.server, (ends.server, 0));
            asker.send_to(b"?", (ends.client, 53)).unwrap();
            let (_, from) = resolver.recv_from(&mut buffer).unwrap();
            resolver.send_to(&[0; ANSWER], from).unwrap();
            assert_eq!(asker.recv(&mut buffer).ok(), Some(ANSWER), "in step {step}");
        }
    }
    let (counted, sent) = (bed.counters(), u64::from(steps * 2 * REFLECTORS_IN_STEP));
    println!("{family:?}: {sent} packets in {:?}, {counted:?}", start.elapsed());
    assert!(counted.dropped > sent / 2, "{counted:?}");
}

#[test]
fn large_answers_arrive_under_a_flood_of_fragments() {
    Family::BOTH.into_iter().for_each(|family| own_answers_arrive(family, 200));
}

#[test]
#[ignore = "outlasts the 30 s and 60 s for which the kernel holds IPv4 and IPv6 fragments"]
fn large_answers_arrive_under_a_long_flood_of_fragments() {
    own_answers_arrive(Family::V4, 3500);
    own_answers_arrive(Family::V6, 6500);
}
