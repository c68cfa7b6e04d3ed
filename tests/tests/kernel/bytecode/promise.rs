//! In any time t a source passes at most burst + rate x t, plus 1% of the burst or a packet for each
//! CPU. One that stays within 99% of its burst loses nothing. Both hold however many addresses,
//! ports, CPUs and policy changes share its bucket.

use std::time::Duration;

use fastrand::Rng;
use ratelimit_dataplane::kernel::Outcome;
use ratelimit_policy::{clock::Moment, model::Access};

use super::rig::{Forger, MILLISECOND, Rig, SECOND, Sent, machine, udp};

const HOUR: u64 = 3600 * SECOND;
/// Packets, and the period in nanoseconds.
const RATES: [(u64, u64); 9] = [
    (1, HOUR),
    (30, 60 * SECOND),
    (10, SECOND),
    (200, SECOND),
    (1000, SECOND),
    (5000, SECOND),
    (100_000, SECOND),
    (1_000_000, SECOND),
    (10_000_000, SECOND),
];
const BURSTS: [u64; 8] = [1, 3, 60, 125, 400, 1000, 3000, 6000];
const SEEDS: u64 = 24;

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Packets,
    /// Packets of 100 bytes, so that it counts like the others.
    Bytes,
    Network,
    Total,
    FixedWindow,
    SlidingWindow,
}

#[derive(Clone, Copy, Debug)]
struct Limit {
    kind: Kind,
    count: u64,
    period: u64,
    burst: u64,
}

impl Limit {
    fn random(random: &mut Rng, kind: Kind) -> Self {
        let ((count, period), burst) = (pick(random, &RATES), pick(random, &BURSTS));
        match kind {
            Kind::Bytes => Self { kind, count: count.min(1_000_000), period: SECOND, burst },
            Kind::FixedWindow | Kind::SlidingWindow => Self {
                kind,
                count: burst,
                period: pick(random, &[50 * MILLISECOND, SECOND, HOUR]),
                burst,
            },
            _ => Self { kind, count, period, burst },
        }
    }

    fn keys(self) -> String {
        let Self { kind, count, period, burst } = self;
        let rate = format!("rate = '{count}/{}ms'", period / MILLISECOND);
        let shared = "per = { ipv4 = 24, ipv6 = 48 }";
        let loose = "rate = '100M/s'";
        match kind {
            Kind::Packets => format!("{shared}\n{rate}\nburst = {burst}"),
            Kind::Bytes => format!(
                "{shared}\nbandwidth = '{}B/s'\nbandwidth_burst = {}",
                count * 100,
                burst * 100
            ),
            Kind::Network => format!("{loose}\nnetwork = {{ {rate}, burst = {burst} }}"),
            Kind::Total => format!("{loose}\ntotal = {{ {rate}, burst = {burst} }}"),
            Kind::FixedWindow => format!("{shared}\n{rate}\nalgorithm = 'fixed-window'"),
            Kind::SlidingWindow => format!("{shared}\n{rate}\nalgorithm = 'sliding-window'"),
        }
    }

    fn nanos_for(self, packets: u64) -> u64 {
        (u128::from(packets) * u128::from(self.period)).div_ceil(self.count.into()) as u64
    }

    /// The most by which the packets in any interval exceed the limit.
    fn excess(self, passed: &[u64]) -> f64 {
        let most_within = |length| {
            let from = |(index, start): (usize, &u64)| {
                passed.partition_point(|at| *at < start + length) - index
            };
            passed.iter().enumerate().map(from).max().unwrap_or(0) as f64
        };
        match self.kind {
            Kind::SlidingWindow => return most_within(self.period) - self.count as f64,
            Kind::FixedWindow => return most_within(self.period) - 2.0 * self.count as f64,
            _ => {}
        }
        let (mut debt, mut most, mut last) = (0.0f64, 0.0f64, 0);
        for &at in passed {
            debt =
                (debt - (at - last) as f64 * self.count as f64 / self.period as f64).max(0.0) + 1.0;
            (most, last) = (most.max(debt), at);
        }
        most - self.burst as f64
    }

    /// Delays each packet until it is within 99% of the burst.
    fn shape(self, times: &mut [u64]) {
        let burst = (self.burst - self.burst / 100) as usize;
        let (mut full_at, mut last) = (0u128, 0);
        for index in 0..times.len() {
            let earliest = if matches!(self.kind, Kind::FixedWindow | Kind::SlidingWindow) {
                index.checked_sub(burst).map_or(0, |earlier| times[earlier] + self.period / 10 * 11)
            } else {
                let tolerance = u128::from(self.period) * (burst as u128 - 1);
                full_at.saturating_sub(tolerance).div_ceil(self.count.into()) as u64
            };
            times[index] = times[index].max(earliest).max(last);
            last = times[index];
            full_at =
                full_at.max(u128::from(last) * u128::from(self.count)) + u128::from(self.period);
        }
    }
}

/// One bucket, and all that shares it.
struct Trial<'a> {
    rig: &'a mut Rig,
    random: Rng,
    cpus: u32,
    frames: Vec<Vec<u8>>,
    forger: Option<Forger>,
}

impl Trial<'_> {
    /// Bursts, trickles and pauses, on the scales of the limit, the tick and a lease's life.
    fn times(&mut self, limit: Limit) -> Vec<u64> {
        let (random, mut at, mut times) = (&mut self.random, self.rig.now, Vec::new());
        let (token, refill) = (limit.nanos_for(1), limit.nanos_for(limit.burst));
        while times.len() < 4000 + 2 * limit.burst as usize {
            let gap = pick(random, &[0, 0, token / 5, token, 2 * token, MILLISECOND]);
            for _ in 0..pick(random, &[1, 3, 20, 200, limit.burst + limit.burst / 8]) {
                times.push(at);
                at += random.u64(..=gap);
            }
            let pause =
                pick(random, &[0, 10 * MILLISECOND, SECOND, 2 * SECOND, refill / 10, refill]);
            at += random.u64(..=pause);
        }
        times
    }

    /// Sends at these times, in runs with other events between them. Returns when packets passed.
    fn send(&mut self, mut times: &[u64]) -> Vec<u64> {
        let mut passed = Vec::new();
        while !times.is_empty() {
            let run;
            (run, times) = times.split_at(self.random.usize(1..600).min(times.len()));
            let (frames, cpus) = (
                pick(&mut self.random, &[1, 1, 3, self.frames.len()]),
                pick(&mut self.random, &[1, self.cpus]),
            );
            let (first_frame, first_cpu) = (
                self.random.usize(..=self.frames.len() - frames),
                self.random.u32(..=self.cpus - cpus),
            );
            let sent = run.iter().map(|&at| Sent {
                frame: &self.frames[first_frame + self.random.usize(..frames)],
                at,
                cpu: first_cpu + self.random.u32(..cpus),
            });
            let outcomes = self.rig.judge_all(&Vec::from_iter(sent));
            passed.extend(
                run.iter().zip(outcomes).filter(|(_, it)| *it == Outcome::Passed).map(|(at, _)| at),
            );
            self.interfere();
        }
        passed
    }

    fn interfere(&mut self) {
        // A neighbour that never sends, a stranger, and a network too wide for selective invalidation.
        let unrelated = ["203.0.113.255", "2001:db8:0:ffff::1", "192.0.2.1", "10.0.0.0/8"];
        match self.random.u8(..8) {
            0 | 1 => self.rig.add_entry(Access::Deny, pick(&mut self.random, &unrelated), SECOND),
            2 => self.rig.change(|policy| policy.entries.clear()),
            3 => {
                // Enough to turn the probation ring over, at one moment.
                if let Some(mut forger) = self.forger.take() {
                    self.rig.forge(&mut forger, 80_000, 0);
                }
            }
            _ => {}
        }
    }
}

fn holds_on(cpus: u32, tick: u64, seeds: std::ops::Range<u64>) {
    use Kind::*;
    let new_rig = || Rig::on(1024, machine(cpus, tick), "");
    let mut rig = new_rig();
    for seed in seeds {
        let mut random = Rng::with_seed(seed);
        let kind = [Packets, Bytes, Packets, Network, FixedWindow, Packets, Total, SlidingWindow]
            [seed as usize % 8];
        let (limit, timed) = (Limit::random(&mut random, kind), Limit::random(&mut random, kind));
        // The first rule only puts these ports in cache entries of their own.
        let config = |limit: Limit| {
            let other =
                "[[rule]]\nname = 'other'\nports = [1]\nfrom = ['198.51.100.1']\naction = 'drop'";
            format!(
                "{other}\n[[rule]]\nname = 'seed {seed}'\nports = [1, 2]\n{}\n[default]\nrate = '1/min'\nburst = 3",
                limit.keys()
            )
        };
        let ipv6 = random.bool();
        let frame = |index: usize| {
            let source = if ipv6 {
                format!("2001:db8:0:{:x}::{index:x}", index / 2)
            } else {
                format!("203.0.113.{}", index / 2)
            };
            udp(&source).ports(9, 1 + index as u16 % 2).size(100).frame().unwrap()
        };
        let frames = (0..400).map(frame).collect();
        let forger = (seed % 6 == 0).then(|| Forger::new(9, 2));
        // The slowest limits take decades, and the clock must neither wrap nor run backwards.
        if rig.now > 1 << 60 {
            rig = new_rig();
        }
        rig.reload(&config(timed));
        let timed_limits = rig.policy.rules[1].limits;
        rig.reload(&config(limit));
        let mut trial = Trial { rig: &mut rig, random, cpus, frames, forger };

        let check = |trial: &mut Trial, limit: Limit, times: &[u64]| {
            let (excess, allowed) =
                (limit.excess(&trial.send(times)), (limit.burst as f64 / 100.0).max(cpus.into()));
            let allowed = if matches!(kind, FixedWindow | SlidingWindow) { 0.0 } else { allowed };
            assert!(excess <= allowed + 0.01, "seed {seed}: {excess} too many under {limit:?}");
        };
        // `set --for` cannot change a network's limit.
        if kind != Network && seed % 2 == 0 {
            let times = trial.times(timed);
            let end = times[times.len() - 1] + 1;
            trial.rig.change(|policy| policy.rules[1].timed = vec![(timed_limits, Moment(end))]);
            check(&mut trial, timed, &times);
            trial.rig.now = end;
        }
        let times = trial.times(limit);
        check(&mut trial, limit, &times);

        trial.rig.now += limit.nanos_for(limit.burst) * 2 + 20 * MILLISECOND;
        // A total keeps half of its burst for earlier sources until a second after its last refusal.
        trial.rig.now += if kind == Total { SECOND } else { 0 };
        let mut times = trial.times(limit);
        limit.shape(&mut times);
        let lost = times.len() - trial.send(&times).len();
        assert_eq!(
            lost,
            0,
            "seed {seed}: lost under {limit:?}, in {:?}",
            Duration::from_nanos(times[times.len() - 1] - times[0])
        );
    }
}

#[test]
fn on_one_cpu_at_1000_hz() {
    holds_on(1, MILLISECOND, 0..SEEDS);
}

#[test]
fn on_two_cpus_at_250_hz() {
    holds_on(2, 4 * MILLISECOND, SEEDS..2 * SEEDS);
}

#[test]
fn on_sixteen_cpus_at_100_hz() {
    holds_on(16, 10 * MILLISECOND, 2 * SEEDS..3 * SEEDS);
}

#[test]
#[ignore = "long"]
fn with_many_more_seeds() {
    for (cpus, hz, first) in [(2, 300, 1000), (4, 250, 2000), (64, 1000, 3000)] {
        holds_on(cpus, SECOND / hz, first..first + 100);
    }
}

#[test]
fn addresses_that_were_warmed_up_share_one_burst() {
    for per in [64, 48] {
        let mut rig = Rig::new(&format!("[default]\nrate = 5000\nper = {{ ipv6 = {per} }}"));
        rig.add_entry(Access::Deny, "2001:db8:ffff::1", HOUR);
        let source = |host: u32| {
            if per == 64 {
                format!("2001:db8::{host:x}")
            } else {
                format!("2001:db8:0:{host:x}::1")
            }
        };
        let frames = Vec::from_iter((0..3000).map(|host| udp(&source(host)).frame().unwrap()));
        for (sent, owed) in [(60_000, 4950..=5050), (4950, 4950..=4950)] {
            let warm_up = frames.iter().flat_map(|frame| [frame; 3]);
            assert_eq!(rig.passes_of(warm_up, SECOND / 4000), 9000);
            rig.now += 1100 * MILLISECOND;
            let passed = rig.passes_of(frames.iter().cycle().take(sent), 0);
            assert!(owed.contains(&passed), "{passed} of {sent}");
            rig.now += 2 * SECOND;
        }
    }
}

#[test]
fn unrelated_changes_cost_a_source_near_its_rate_nothing() {
    let (mut rig, frame) =
        (Rig::new("[default]\nrate = 10000"), udp("203.0.113.7").frame().unwrap());
    for change in 0..150 {
        assert_eq!(rig.passes_of(std::iter::repeat_n(&frame, 330), SECOND / 9900), 330);
        let network = ["192.0.2", "203.0.113"][change % 2];
        rig.add_entry(Access::Deny, &format!("{network}.{}", 10 + change), HOUR);
    }
    assert_eq!(rig.passes_of(std::iter::repeat_n(&frame, 9900), 0), 9900);
}

#[test]
fn two_timed_limits_end_one_after_the_other() {
    let mut rig =
        Rig::new("[default]\nrate = '7/hour'\n[[override]]\nsource = '192.0.2.1'\nburst = 9");
    let ends = [rig.after(SECOND), rig.after(2 * SECOND)];
    rig.change(|policy| {
        let mut limits = [policy.rules[0].limits; 2];
        [limits[0].source.rate, limits[1].source.rate] =
            ["3/hour", "5/hour"].map(|it| it.parse().ok());
        policy.rules[0].timed = limits.into_iter().zip(ends).collect();
    });
    for (end, owed) in [(ends[0].0, 3), (ends[1].0, 5), (ends[1].0 + SECOND, 7)] {
        let passes =
            |rig: &mut Rig| ["203.0.113.7", "192.0.2.1"].map(|it| rig.passes(&udp(it), 20));
        assert_eq!(passes(&mut rig), [owed, 9]);
        rig.now = end - 1;
        assert_eq!(passes(&mut rig), [0, 0]);
        rig.now = end;
    }
}

#[test]
fn a_lease_goes_back_to_its_bucket_after_a_change_of_policy() {
    let (mut rig, packet) = (Rig::new("[default]\nrate = 10\nburst = 1000"), udp("203.0.113.7"));
    for neighbour in 0..20 {
        assert_eq!(rig.passes(&packet, 13), 13);
        rig.add_entry(Access::Deny, &format!("203.0.113.{}", 100 + neighbour), HOUR);
    }
    assert_eq!(rig.passes(&packet, 1000), 1000 - 20 * 13);
}
