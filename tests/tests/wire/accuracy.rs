//! Under steady overload, what arrives is within 1% or one packet of burst + rate x time.

use std::{
    thread,
    time::{Duration, Instant},
};

use nix::libc;
use ratelimit_tests::{Packet, Sender, Testbed, Wire, WireOptions, eventually, ip, on_cpus};

const SOURCE: &str = "203.0.113.7";
const BATCH: usize = 64;
const LENGTH: Duration = Duration::from_millis(2500);
/// A sender on a busy machine goes on until it has caught up, but not for ever.
const LONGEST: Duration = Duration::from_secs(8);

/// Lets this thread keep its pace on a busy machine. A container may refuse, and then it has to
/// make do with its share.
fn run_ahead_of_others() {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the call only reads `lowest`.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest) };
}

/// Sends well above `rate`, and returns when each batch was about to go.
fn overload(sender: &Sender, frame: &[u8], rate: f64, start: Instant) -> Vec<Duration> {
    run_ahead_of_others();
    let (batch, mut times) = ([frame; BATCH], Vec::new());
    loop {
        let now = start.elapsed();
        times.push(now);
        sender.send(&batch).unwrap();
        let ahead = (times.len() * BATCH) as f64 > 1.3 * rate * now.as_secs_f64();
        if now > LONGEST || now > LENGTH && ahead {
            return times;
        } else if ahead {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// What an exact bucket passes. It is burst + rate x time unless a sender paused for longer than
/// the burst covers.
fn exact(rate: f64, burst: f64, batches: &[Duration]) -> f64 {
    let (mut tokens, mut last, mut passed) = (burst, Duration::ZERO, 0.0);
    for &at in batches {
        tokens = burst.min(tokens + (at - last).as_secs_f64() * rate);
        let taken = tokens.floor().min(BATCH as f64);
        (tokens, last, passed) = (tokens - taken, at, passed + taken);
    }
    passed
}

/// The IPv4 packets that the server's stack has got. A packet socket could fall behind.
fn received(bed: &Testbed) -> u64 {
    let snmp = bed.server.read("/proc/thread-self/net/snmp").unwrap();
    let [names, values] = [0, 1].map(|line| snmp.lines().nth(line).unwrap().split(' '));
    names.zip(values).find(|(name, _)| *name == "InReceives").unwrap().1.parse().unwrap()
}

/// How many frames a second one CPU of this machine can send over a wire.
fn top_speed(frame: &[u8]) -> f64 {
    let (wire, frames) = (Wire::new(WireOptions::default()).unwrap(), vec![frame; 50_000]);
    let (sender, start) = (wire.sender().unwrap(), Instant::now());
    sender.send(&frames).unwrap();
    frames.len() as f64 / start.elapsed().as_secs_f64()
}

/// Each CPU has a wire of its own, since one veth runs XDP on one CPU at a time.
fn holds_each_rate_from(cpus: usize) {
    // Its senders run ahead of everything else, and would starve another test's daemon.
    let bed = Testbed::alone(WireOptions::default());
    let wires = [&bed.wire, &bed.add_wire(1)];
    let _daemon = bed.start("eth1");
    // For an address that the server does not have: it counts what passes and sends no answer.
    let frame = Packet::udp(ip(SOURCE), ip("198.18.0.99")).frame().unwrap();
    let senders = wires.map(|wire| wire.sender().unwrap());
    let arrived = || wires.iter().map(|wire| wire.arrived().unwrap()).sum::<u64>();

    let highest = (top_speed(&frame) / 3.0).floor();
    for (rate, burst) in [(1.0, 2.0), (100.0, 100.0), (10_000.0, 5000.0), (100_000.0, 10_000.0)] {
        // A slow machine tests the highest rate that it can overload.
        let (rate, burst) = (highest.min(rate), highest.min(burst));
        bed.ok(&format!("set --rate {rate} --burst {burst}"));
        let (before, counted_before, start) = (arrived(), bed.counters(), Instant::now());
        let mut batches =
            on_cpus(cpus, |cpu| overload(&senders[cpu], &frame, rate / cpus as f64, start))
                .concat();
        let sent = (batches.len() * BATCH) as u64;
        batches.sort_unstable();
        eventually("the frames to arrive", || arrived() >= before + sent);
        let seconds = (start.elapsed() - batches[0]).as_secs_f64();

        eventually("the counters to add up", || {
            bed.counters().since(counted_before).total() == sent
        });
        let counted = bed.counters().since(counted_before);
        let delivered = counted.passed;
        eventually("the stack to get what passed", || received(&bed) == bed.counters().passed);
        assert!(counted.dropped > 0, "this machine cannot send more than {rate} packets a second");
        let (least, most) = (exact(rate, burst, &batches), burst + rate * seconds);
        let allowed = least - (least / 100.0).max(1.0)..=most + (most / 100.0).max(1.0);
        assert!(allowed.contains(&(delivered as f64)), "{rate}/s: {delivered}, not {allowed:?}");
        println!("{rate}/s from {cpus} CPUs: {delivered} of {sent}, for {least} to {most:.0}");
    }
}

/// One test, so that the two runs do not starve each other.
#[test]
#[ignore = "long"]
fn rates_hold_from_one_cpu_and_from_two() {
    holds_each_rate_from(1);
    holds_each_rate_from(2);
}
