//! `cargo xtask`: the project's build, test and release commands.

mod ebpf;
mod host;
mod launch;
mod lint;
mod package;
mod test;
mod vm;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::host::Host;
use crate::vm::Series;

/// Builds, tests, benchmarks and packages ratelimit. Each command installs the tools it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Flood a test host in private network namespaces and watch the limiter
    #[command(disable_help_flag = true)]
    Demo {
        /// For `ratelimit demo`
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run the tests
    Test {
        #[command(flatten)]
        selection: test::Selection,
        /// Run the tests that depend on the kernel under QEMU instead [default: 6.1 and 6.12]
        #[arg(long, value_name = "VERSION")]
        kernel: Option<Option<Series>>,
        /// Test the packages instead: the service under systemd, and each way to install
        #[arg(long, conflicts_with_all = ["filter", "kernel", "long"])]
        install: bool,
    },
    /// Measure what a packet costs, on a release build
    #[command(disable_help_flag = true)]
    Bench {
        /// For the benchmark; try --help
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run a shell command in a QEMU guest that has `ratelimit`, `ip` and busybox
    Vm {
        #[arg(long, value_name = "VERSION", default_value = "6.1")]
        kernel: Series,
        /// The guest's CPUs, as for QEMU's -smp: `128`, or `2,maxcpus=128`
        #[arg(long, default_value = vm::USUAL_CPUS)]
        cpus: String,
        /// Add a program to the guest's PATH, or any other file to its working folder
        #[arg(long, value_name = "FILE")]
        with: Vec<PathBuf>,
        /// Joined with spaces, as by ssh
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Compile the XDP programs into their committed objects
    BuildEbpf {
        /// Write nothing; fail if a committed object differs from the source's
        #[arg(long)]
        check: bool,
    },
    /// Run rustfmt and clippy on both workspaces
    Lint,
    /// Build the .deb and the tarball into target/dist
    Package,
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
        Task::Demo { args } => return launch::demo(&host, &args),
        Task::Test { install: true, .. } => test::install::run(&host)?,
        Task::Test { selection, kernel: None, .. } => test::here(&host, &selection)?,
        Task::Test { selection, kernel: Some(one), .. } => {
            let kernels = one.map_or(vec![Series::V6_1, Series::V6_12], |one| vec![one]);
            test::guests::run(&host, &kernels, &selection)?;
        }
        Task::Bench { args } => return launch::bench(&host, &args),
        Task::Vm { kernel, cpus, with, command } => {
            return vm::run(&host, kernel, &cpus, &with, &command.join(" ")).map(ExitCode::from);
        }
        Task::BuildEbpf { check } => ebpf::build(&host, check)?,
        Task::Package => package::run(&host)?,
        Task::Lint => lint::run(&host)?,
    }
    Ok(ExitCode::SUCCESS)
}
