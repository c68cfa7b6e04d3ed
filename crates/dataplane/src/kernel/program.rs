//! One interface's verified program.

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::ProgramArray,
    programs::{ProgramFd, TestRun, TestRunOptions, Xdp},
};
use aya_log::EbpfLogger;
use ratelimit_common::settings::Callee;

/// What a packet starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    /// The IP header, as on tun, WireGuard and PPP.
    Raw,
}

pub struct Program {
    ebpf: Ebpf,
    fd: ProgramFd,
}

impl Program {
    pub(super) fn load(mut ebpf: Ebpf) -> Result<Self> {
        let (fd, logger) = (verify(&mut ebpf, "ratelimit")?, verify(&mut ebpf, "ratelimit_log")?);
        set_callee(&mut ebpf, Callee::Logger, &logger)?;
        Ok(Self { ebpf, fd })
    }

    /// Puts the batch runner in front of a simulated filter.
    pub(super) fn behind_batch_runner(self) -> Result<BatchRunner> {
        let Self { mut ebpf, fd } = self;
        set_callee(&mut ebpf, Callee::Filter, &fd)?;
        verify(&mut ebpf, BatchRunner::NAME)?;
        Ok(BatchRunner(ebpf))
    }

    /// For attaching.
    pub fn xdp(&mut self) -> Result<&mut Xdp> {
        Ok(self.ebpf.program_mut("ratelimit").context("no XDP program")?.try_into()?)
    }

    /// Flush it whenever it is readable.
    pub fn take_logger(&mut self) -> Result<EbpfLogger<KernelLog>> {
        EbpfLogger::init_with_logger(&mut self.ebpf, KernelLog)
            .context("cannot read the program's log")
    }
}

pub(super) struct BatchRunner(pub Ebpf);

impl BatchRunner {
    const NAME: &str = "ratelimit_batch";

    /// Judges the waiting test inputs, and returns how many there were.
    pub fn run(&self) -> Result<usize> {
        let xdp: &Xdp = self.0.program(Self::NAME).context("no XDP program")?.try_into()?;
        // The batch runner overwrites the frame.
        let data_in = Some(&[0; libc::ETH_HLEN as usize][..]);
        let run = xdp.test_run(TestRunOptions { data_in, ..TestRunOptions::new() });
        Ok(run.context("the kernel refused to run the program")?.return_value as usize)
    }
}

pub(super) fn verify(ebpf: &mut Ebpf, name: &str) -> Result<ProgramFd> {
    let xdp: &mut Xdp = ebpf.program_mut(name).context("no XDP program")?.try_into()?;
    xdp.load().context("the kernel refused the XDP program")?;
    Ok(xdp.fd()?.try_clone()?)
}

/// The kernel empties this map when the daemon's handle closes.
fn set_callee(ebpf: &mut Ebpf, slot: Callee, program: &ProgramFd) -> Result<()> {
    let map = ebpf.map_mut("CALLEES").context("no map of programs")?;
    Ok(ProgramArray::try_from(map)?.set(slot as u32, program, 0)?)
}

/// Passes the program's lines on to the daemon's log.
pub struct KernelLog;

impl log::Log for KernelLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        // The program can only write whole name fields and every prefix length.
        let line = record.args().to_string();
        let (source, rest) = line.trim_end_matches('\0').split_once(' ').unwrap_or_default();
        if let Ok(source) = source.parse::<ipnet::IpNet>() {
            tracing::info!("{} {rest}", ratelimit_policy::value::Source::from(source));
        }
    }

    fn flush(&self) {}
}
