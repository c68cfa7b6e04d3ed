//! A loaded XDP program, found and run as any outside tool would.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use aya::programs::{ProgramInfo, SchedClassifier, TestRun, TestRunOptions, Xdp, loaded_programs};
use serde_json::Value;

use crate::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Drop,
}

#[derive(Debug)]
pub struct Program(Xdp);

impl Program {
    /// The program on an interface of `host`, if there is one.
    pub fn attached(host: &Host, interface: &str) -> Result<Option<Self>> {
        let link: Value = serde_json::from_str(&host.ip(&format!("-j link show {interface}"))?)?;
        let id = link[0]["xdp"]["prog"]["id"].as_u64();
        id.map(|id| Self::from_id(id.try_into()?)).transpose()
    }

    pub fn from_id(id: u32) -> Result<Self> {
        // Other programs may vanish while they are listed.
        let info = loaded_programs().flatten().find(|info| info.id() == id);
        let info = info.with_context(|| format!("no BPF program has the id {id}"))?;
        let attach_type = aya_obj::programs::XdpAttachType::Interface;
        let program = Xdp::from_program_info(info, "probed".into(), attach_type);
        Ok(Self(program.with_context(|| format!("program {id} is not an XDP program"))?))
    }

    pub fn info(&self) -> Result<ProgramInfo> {
        Ok(self.0.info()?)
    }

    /// The TC program of the same filter, which shares maps with it.
    pub fn egress(&self) -> Result<EgressProgram> {
        let maps = |info: &ProgramInfo| info.map_ids().ok().flatten().unwrap_or_default();
        let own = maps(&self.info()?);
        let is_egress = |info: &ProgramInfo| {
            info.name().starts_with(b"ratelimit_egres")
                && maps(info).iter().any(|id| own.contains(id))
        };
        let info =
            loaded_programs().flatten().find(is_egress).context("no TC program is loaded")?;
        Ok(EgressProgram(SchedClassifier::from_program_info(info, "probed".into())?))
    }

    /// Gives it a name in the BPF file system of `host`, by which `ip` can attach it.
    pub fn pin(&mut self, host: &Host, path: &str) -> Result<()> {
        host.run(|| Ok(self.0.pin(path)?))
    }

    /// Runs the program `repeat` times on `frame` with `BPF_PROG_TEST_RUN`, and returns the last
    /// verdict.
    pub fn test_run(&self, frame: &[u8], repeat: u32) -> Result<Verdict> {
        self.run(TestRunOptions { data_in: Some(frame), repeat, ..TestRunOptions::new() })
    }

    /// Puts only the first `linear` bytes in the frame's first buffer. Needs Linux 6.18.
    pub fn test_run_split(&self, frame: &[u8], linear: u32) -> Result<Verdict> {
        // Of `xdp_md`: `data` and `data_end`, and then four fields that may be zero.
        let context = [0, linear, 0, 0, 0, 0].map(u32::to_ne_bytes);
        let (data_in, ctx_in) = (Some(frame), Some(context.as_flattened()));
        self.run(TestRunOptions { data_in, ctx_in, ..TestRunOptions::new() })
    }

    fn run(&self, options: TestRunOptions) -> Result<Verdict> {
        match self.0.test_run(options)?.return_value {
            1 => Ok(Verdict::Drop),
            2 => Ok(Verdict::Pass),
            action => bail!("the program returned XDP action {action}, neither drop nor pass"),
        }
    }
}

pub struct EgressProgram(SchedClassifier);

impl EgressProgram {
    /// Shows it `frame` as one that leaves, `repeat` times, and returns the mean time.
    pub fn test_run(&self, frame: &[u8], repeat: u32) -> Result<Duration> {
        Ok(self
            .0
            .test_run(TestRunOptions { data_in: Some(frame), repeat, ..TestRunOptions::new() })?
            .duration)
    }
}
