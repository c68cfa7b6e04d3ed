//! A flood far faster than a wire can carry: the benchmark's driver makes up the packets inside
//! the kernel and hands them to the attached program, while real traffic meets the same program.

use std::thread;
use std::time::{Duration, Instant};

use ratelimit_bench::rig::{Rig, Senders, Traffic};
use ratelimit_tests::{Family, Program, Sent, Testbed, meanwhile};

/// More would use up the IPv4 addresses within one flood.
const MOST_CPUS: usize = 4;

/// UDP to port 9, from all of IPv4 or from `2a00::/8`.
#[derive(Clone, Copy, Debug)]
pub struct Storm {
    pub families: &'static [Family],
    /// How often each address is used. It comes again after some thousand others.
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
        let mut rig = rig_for(bed);
        let (cpus, batch) = match self.rate {
            Some(rate) => (1, rate / 200),
            None => (thread::available_parallelism().unwrap().get().min(MOST_CPUS), 50_000),
        };
        let (start, mut sent) = (Instant::now(), Sent::default());
        let mut families = self.families.iter().cycle();
        let mut step = || {
            let family = *families.next().unwrap();
            let traffic = Traffic { family, cpus, ..Traffic::of(Senders::New) };
            for time in 0..self.times {
                rig.rewind(if time == 0 { 0 } else { batch * cpus as u32 });
                sent.packets += rig.run(&bed.server, traffic, batch).unwrap().packets;
            }
            sent.elapsed = start.elapsed();
            if let Some(rate) = self.rate {
                let due = Duration::from_secs(sent.packets) / rate;
                thread::sleep(due.saturating_sub(sent.elapsed));
            }
            sent.packets
        };
        while step() < 4 * super::BUDGET * u64::from(self.times) {}
        let result = meanwhile(|| _ = step(), work);
        let speed = sent.packets as f64 / sent.elapsed.as_secs_f64() / 1e6;
        println!("{self:?} sent {speed:.2} Mpps for {:.1?}", sent.elapsed);
        (sent, result)
    }
}

/// Sends one packet from each of `count` sources, within the budget.
pub fn fill_table(bed: &Testbed, count: u32) {
    rig_for(bed).introduce(&bed.server, Traffic::of(Senders::Known(count))).unwrap();
}

fn rig_for(bed: &Testbed) -> Rig {
    let mut rig = Rig::load(1).unwrap();
    rig.plug(&Program::attached(&bed.server, "eth0").unwrap().unwrap()).unwrap();
    rig
}
