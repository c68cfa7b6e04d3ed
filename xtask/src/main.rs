//! `cargo xtask`: the project's build, test and release commands.

mod ebpf;
mod host;
mod lint;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::host::Host;

/// Builds, tests, benchmarks and packages ratelimit. Each command installs the tools it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile the XDP programs into their committed objects
    BuildEbpf {
        /// Write nothing; fail if a committed object differs from the source's
        #[arg(long)]
        check: bool,
    },
    /// Run rustfmt and clippy on both workspaces
    Lint,
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode> {
    if let Some(checkout) = std::env::var_os(ebpf::wrapper::CHECKOUT) {
        match ebpf::wrapper::exec(checkout.as_ref())? {}
    }
    let task = Task::parse();
    let host = Host::new()?;
    match task {
        Task::BuildEbpf { check } => ebpf::build(&host, check)?,
        Task::Lint => lint::run(&host)?,
    }
    Ok(ExitCode::SUCCESS)
}
