//! Times any XDP program: a driver rewrites a frame's source and tail-calls the program, millions
//! of times in one `BPF_PROG_TEST_RUN`. No packet crosses an interface.

#[path = "../../../ratelimit-ebpf/bench/src/plan.rs"]
mod plan;
mod traffic;

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray, PerCpuValues, ProgramArray};
use aya::programs::{Xdp, XdpMode};
use aya::{Ebpf, EbpfLoader};
use nix::time::ClockId;
use ratelimit_lab::{Counters, Host, Program};

use self::plan::Plan;
pub use self::traffic::{Aim, HIGH_PORTS, PACKET_BYTES, Senders, Share, Traffic};
use crate::cpu;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/bench.o");

/// Well below the default budget of 50,000 new sources a second.
const INTRODUCTIONS_PER_SECOND: u32 = 40_000;

// SAFETY: a plan is `repr(C)` integers with no padding.
unsafe impl aya::Pod for Plan {}

/// Which driver can call a program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Frags,
    Linear,
}

pub struct Rig {
    ebpf: Ebpf,
    plans: PerCpuArray<MapData, Plan>,
    /// The driver for the program that is plugged in.
    driver: Program,
    /// The first source that no run has used yet.
    unused: u32,
    /// The most packets in one system call, during which no RCU grace period can end.
    pub slice: u32,
    _parking: Host,
}

#[derive(Clone, Copy)]
pub struct Run {
    /// On all CPUs together.
    pub packets: u64,
    /// CPU time, on all CPUs together. Unlike the kernel's own figure it is not rounded to whole
    /// nanoseconds a packet, and leaves out the time in which another task ran.
    pub busy: Duration,
}

impl Run {
    pub fn nanos_per_packet(self) -> f64 {
        self.busy.as_nanos() as f64 / self.packets as f64
    }
}

impl Rig {
    /// About 2 ms, after which the kernel's own receive loop lets other work in too. One long test
    /// run would hold up each RCU grace period, and with it each change of policy, for 100 ms.
    pub const SHORT_SLICE: u32 = 1 << 14;

    /// Loads the drivers, and a fresh baseline whose rate and burst are `baseline_rate`.
    pub fn load(baseline_rate: u64) -> Result<Self> {
        let mut ebpf =
            EbpfLoader::new().override_global("RATE", &baseline_rate, true).load(OBJECT)?;
        for (name, program) in ebpf.programs_mut() {
            let program: &mut Xdp = program.try_into()?;
            program.load().with_context(|| format!("cannot load {name}"))?;
        }
        let parking = Host::new()?;
        park_drivers(&mut ebpf, &parking)?;
        let plans = ebpf.take_map("PLAN").context("no plan map")?.try_into()?;
        let driver = program(&ebpf, "drive_frags")?;
        Ok(Self { ebpf, plans, driver, unused: 1 << 24, slice: u32::MAX, _parking: parking })
    }

    pub fn baseline(&self) -> Result<Program> {
        program(&self.ebpf, "baseline")
    }

    pub fn baseline_counters(&self) -> Result<Counters> {
        let map = self.ebpf.map("VERDICTS").context("no verdict map")?;
        let verdicts = PerCpuArray::<_, u64>::try_from(map)?;
        let sum = |action| verdicts.get(&action, 0).map(|counts| counts.iter().sum());
        Ok(Counters { dropped: sum(1)?, passed: sum(2)?, would_drop: 0 })
    }

    /// The program that only drops, which shows what the driver itself costs.
    pub fn idle(&self, lane: Lane) -> Result<Program> {
        program(&self.ebpf, if lane == Lane::Frags { "drop_frags" } else { "drop_linear" })
    }

    /// Makes `target` the program that runs call. The kernel tells which driver fits it.
    pub fn plug(&mut self, target: &Program) -> Result<Lane> {
        let fd = target.info()?.fd()?;
        let mut connect = |map: &str, driver: &str| -> Result<()> {
            let map = self.ebpf.map_mut(map).context("no target map")?;
            ProgramArray::try_from(map)?.set(0, &fd, 0)?;
            self.driver = program(&self.ebpf, driver)?;
            Ok(())
        };
        (connect("TARGET_FRAGS", "drive_frags").map(|()| Lane::Frags))
            .or_else(|_| connect("TARGET_LINEAR", "drive_linear").map(|()| Lane::Linear))
            .context("neither driver can tail-call this program")
    }

    /// Sends one packet from each known source, slowly enough for all of them to be let in.
    pub fn introduce(&mut self, host: &Host, traffic: Traffic) -> Result<u64> {
        let Senders::Known(count) = traffic.senders else { return Ok(0) };
        let step = INTRODUCTIONS_PER_SECOND / 4;
        let mut due = Instant::now();
        for next in (0..count).step_by(step as usize) {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            due = Instant::now() + Duration::from_secs(1) / 4;
            let plan = Plan { next, pool: 0, flood_share: 0, ..traffic.plan() };
            self.execute(host, Traffic { pace: None, ..traffic }, &[plan], step.min(count - next))?;
        }
        Ok(count.into())
    }

    /// Sends `repeat` packets on each of the traffic's CPUs at once.
    pub fn run(&mut self, host: &Host, traffic: Traffic, repeat: u32) -> Result<Run> {
        let plan = |_| {
            let next = self.unused;
            self.unused = next.wrapping_add(repeat);
            Plan { random: fastrand::u64(..), next, ..traffic.plan() }
        };
        let plans: Vec<_> = (0..traffic.cpus).map(plan).collect();
        self.execute(host, traffic, &plans, repeat)
    }

    /// Makes the next runs start over with the last `count` new sources.
    pub fn rewind(&mut self, count: u32) {
        self.unused = self.unused.wrapping_sub(count);
    }

    /// Runs each plan on a CPU of its own.
    fn execute(
        &mut self,
        host: &Host,
        traffic: Traffic,
        plans: &[Plan],
        repeat: u32,
    ) -> Result<Run> {
        let cpus = cpu::first(plans.len())?;
        let mut by_cpu = vec![Plan::default(); aya::util::nr_cpus().map_err(|(_, why)| why)?];
        for (&cpu, &plan) in cpus.iter().zip(plans) {
            by_cpu[cpu] = plan;
        }
        self.plans.set(0, PerCpuValues::try_from(by_cpu)?, 0)?;

        let (frames, start) = (traffic.frames()?, Barrier::new(cpus.len()));
        // A paced run hands over 5 ms of packets at a time, much as a network card would.
        let slice = match traffic.pace {
            Some(pace) => (pace / 200).max(1),
            None if frames.len() > 1 => Self::SHORT_SLICE,
            None => u32::MAX,
        };
        let slice = slice.min(self.slice);
        let clock = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
        let time = || {
            start.wait();
            let (mut busy, mut due) = (Duration::ZERO, Instant::now());
            for (sent, frame) in (0..repeat).step_by(slice as usize).zip(frames.iter().cycle()) {
                // Sleeping would let the processor drop its caches and its speed.
                while Instant::now() < due {}
                let (before, count) = (clock()?, slice.min(repeat - sent));
                due = Instant::now()
                    + traffic
                        .pace
                        .map_or(Duration::ZERO, |pace| Duration::from_secs(count.into()) / pace);
                self.driver.test_run(frame, count)?;
                busy += clock()? - before;
            }
            Ok(busy)
        };
        let busy = host.run(|| {
            thread::scope(|scope| {
                let threads: Vec<_> =
                    cpus.iter().map(|&on| cpu::spawn_on(scope, on, time)).collect();
                threads.into_iter().map(cpu::join).sum()
            })
        })?;
        Ok(Run { packets: u64::from(repeat) * cpus.len() as u64, busy })
    }
}

/// Around each test run the kernel patches its XDP dispatcher, for tens of milliseconds in which
/// buckets refill, unless the program is attached somewhere. So each driver gets an idle interface.
fn park_drivers(ebpf: &mut Ebpf, host: &Host) -> Result<()> {
    host.ip("link add drive_frags type veth peer name drive_linear")?;
    host.run(|| {
        for name in ["drive_frags", "drive_linear"] {
            let driver: &mut Xdp = ebpf.program_mut(name).context("no driver")?.try_into()?;
            driver.attach(name, XdpMode::Driver)?;
        }
        Ok(())
    })
}

fn program(ebpf: &Ebpf, name: &str) -> Result<Program> {
    Program::from_id(ebpf.program(name).with_context(|| format!("no program {name}"))?.info()?.id())
}
