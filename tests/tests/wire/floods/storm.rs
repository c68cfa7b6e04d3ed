//! A flood far faster than a wire can carry: the benchmark's driver makes up the packets inside
//! the kernel and hands them to the attached program, while real traffic meets the same program.

use std::thread;
use std::time::{Duration, Instant};

use ratelimit_bench::rig::{Rig, Senders, Traffic};
use ratelimit_tests::{
    Family, Host, Limiter, Program, Sent, Testbed, Wire, WireOptions, meanwhile,
};

/// More would use up the IPv4 addresses within one flood.
const MOST_CPUS: usize = 4;
/// The most packets on one CPU in one test run, around which the kernel may wait for a while.
const BATCH: u64 = 250_000;
const PACE: Duration = Duration::from_millis(5);

/// UDP to port 9, from all of IPv4 or from `2a00::/8`.
#[derive(Clone, Copy, Debug)]
pub struct Storm {
    pub families: &'static [Family],
    /// How often each address is used. It comes again after a batch of others.
    pub times: u32,
    /// Packets a second; `None` is all CPUs flat out.
    pub rate: Option<u32>,
}

impl Storm {
    pub fn at_full_speed(families: &'static [Family], times: u32) -> Self {
        Self { families, times, rate: None }
    }

    /// Floods until `work` is done. It starts once the burst of the budgets is spent.
    pub fn during<T>(self, bed: &Testbed, work: impl FnOnce() -> T) -> (Sent, T) {
        let mut rig = rig_for(&bed.server);
        let all_cpus = thread::available_parallelism().unwrap().get().min(MOST_CPUS);
        let cpus = if self.rate.is_some() { 1 } else { all_cpus };
        let (start, mut sent) = (Instant::now(), Sent::default());
        let mut families = self.families.iter().cycle();
        let mut step = || {
            let behind = |rate| (start.elapsed() * rate).as_secs().saturating_sub(sent.packets);
            let batch = self.rate.map_or(BATCH, behind).clamp(2, BATCH) as u32;
            let family = *families.next().unwrap();
            let traffic = Traffic { family, cpus, ..Traffic::of(Senders::New) };
            for time in 0..self.times {
                rig.rewind(if time == 0 { 0 } else { batch * cpus as u32 });
                sent.packets += rig.run(&bed.server, traffic, batch).unwrap().packets;
            }
            sent.elapsed = start.elapsed();
            self.rate.inspect(|_| thread::sleep(PACE));
            sent.packets
        };
        while step() < 4 * *super::BUDGET * u64::from(self.times) {}
        let result = meanwhile(|| _ = step(), work);
        let speed = sent.packets as f64 / sent.elapsed.as_secs_f64() / 1e6;
        println!("{self:?} sent {speed:.2} Mpps for {:.1?}", sent.elapsed);
        (sent, result)
    }
}

/// Sends one packet from each of `count` sources, within the budget.
pub fn fill_table(bed: &Testbed, count: u32) {
    rig_for(&bed.server).introduce(&bed.server, Traffic::of(Senders::Known(count))).unwrap();
}

/// How many packets from new sources one CPU of this machine can send in a second.
pub fn top_speed() -> u64 {
    // No testbed: the caller may have the only one.
    let wire = Wire::new(WireOptions::default()).unwrap();
    let _daemon = Limiter::from_env(wire.server()).unwrap().start("eth0 --rate 100").unwrap();
    let (mut rig, start) = (rig_for(wire.server()), Instant::now());
    let sent = rig.run(wire.server(), Traffic::of(Senders::New), BATCH as u32).unwrap().packets;
    (sent as f64 / start.elapsed().as_secs_f64()) as u64
}

fn rig_for(server: &Host) -> Rig {
    let mut rig = Rig::load(1).unwrap();
    rig.plug(&Program::attached(server, "eth0").unwrap().unwrap()).unwrap();
    rig
}
