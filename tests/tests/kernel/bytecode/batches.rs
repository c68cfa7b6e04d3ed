//! Many packets in one run of the feeder.

use ratelimit_dataplane::kernel::{Arrival, Connection, Outcome};
use ratelimit_policy::clock::Moment;
use ratelimit_tests::{ip, shapes};

use super::rig::{MILLISECOND, OVER_RATE, Rig, udp};

#[test]
fn a_packet_is_judged_in_a_batch_as_it_is_alone() {
    let shapes = ["203.0.113.7", "2001:db8::7"].map(|source| shapes::of(ip(source)));
    let mut frames: Vec<_> = shapes.into_iter().flatten().map(|(_, frame)| frame).collect();
    // What a longer frame has left in the buffer must not complete a shorter one.
    frames.extend(
        (14..60).map(|len| frames[0][..len.min(frames[0].len())].to_vec()).collect::<Vec<_>>(),
    );
    let [mut together, mut alone] = [(); 2].map(|()| Rig::new("[default]\nrate = '100/s'"));
    let (mut random, start) = (fastrand::Rng::with_seed(1), alone.now);
    let arrivals = Vec::from_iter((0..2005).map(|n| {
        let frame = &frames[random.usize(..frames.len())];
        Arrival {
            frame: &frame[..frame.len().min(3000)],
            frame_len: frame.len() as u32,
            at: Moment(start + n * MILLISECOND),
            cpu: 0,
            connection: Connection(random.u32(..3)),
        }
    }));
    let expected = arrivals.iter().flat_map(|&it| alone.simulation.judge(&[it]).unwrap());
    let expected = Vec::from_iter(expected);
    assert_eq!(together.simulation.judge(&arrivals).unwrap(), expected);
    assert_eq!(together.counted(|_, _| true), alone.counted(|_, _| true));
    for outcome in [Outcome::Passed, OVER_RATE] {
        assert!(expected.iter().any(|it| it.outcome == outcome), "no {outcome:?}");
    }
    assert!(expected.iter().any(|it| it.rule.is_none()), "no frame was too short for a source");
}

#[test]
fn a_batch_has_tail_calls_to_spare_when_every_packet_is_logged() {
    let mut rig = Rig::new("[default]\nrate = '1/hour'");
    let frames = (1..=16).map(|n| udp(&format!("203.0.113.{n}")).frame().unwrap());
    let frames = Vec::from_iter(frames);
    for (round, outcome) in [Outcome::Passed, OVER_RATE].into_iter().enumerate() {
        // Far enough apart for the log's budget.
        let arrivals = Vec::from_iter(frames.iter().zip(16 * round as u64..).map(|(frame, n)| {
            let (frame_len, at) = (frame.len() as u32, rig.after(n * 1000 * MILLISECOND));
            Arrival { frame, frame_len, at, cpu: 0, connection: Connection::NONE }
        }));
        let judgements = rig.simulation.judge(&arrivals).unwrap();
        assert_eq!(Vec::from_iter(judgements.iter().map(|it| it.outcome)), [outcome; 16]);
    }
}
