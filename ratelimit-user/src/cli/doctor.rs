use anyhow::{Result, ensure};
use clap::Args;
use ratelimit_dataplane::{
    attach::Pins,
    hook,
    host::{Interface, Interfaces, doctor, prerequisites},
};

use super::Context;
use crate::render::Diagnosis;

/// Check whether this host and its interfaces can run the filter, and say what to change
///
/// Changes nothing. Exits with 1 if the filter cannot run; a warning means at most that it may
/// run in generic mode, or without its egress hook.
#[derive(Args)]
#[command(after_help = "Examples:
  sudo ratelimit doctor eth0")]
pub struct Doctor {
    /// The interface to check [default: all but the loopback]
    #[arg(value_name = "IFACE")]
    interface: Option<String>,
}

impl Doctor {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let (interfaces, pins) = (Interfaces::read()?, Pins::of(&context.instance));
        let chosen = match &self.interface {
            Some(name) => vec![interfaces.require(name)?],
            None => interfaces.iter().filter(|it| !it.is_loopback()).collect(),
        };
        let examine = |it: &Interface| {
            let mut findings = doctor::examine(it, &interfaces, pins.holder(it));
            findings.push(hook::examine(it, &context.instance));
            (it.name.clone(), findings)
        };
        let diagnosis = Diagnosis {
            host: vec![
                prerequisites::kernel(),
                prerequisites::egress_program(),
                prerequisites::preemption(),
                prerequisites::capabilities(),
                prerequisites::bpf_file_system(),
            ],
            interfaces: chosen.into_iter().map(examine).collect(),
        };
        context.output.print(&diagnosis)?;
        ensure!(diagnosis.can_run(), "the filter cannot run until the problems above are fixed");
        Ok(())
    }
}
