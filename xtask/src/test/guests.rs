//! Runs the `kernel` and `guest` tests on Debian's kernels under QEMU.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread;

use anyhow::{Result, ensure};

use super::{GUEST_TESTS, Selection, build, verdict};
use crate::host::Host;
use crate::host::cargo::Built;
use crate::host::packages::Purpose;
use crate::vm::{Guest, Series, USUAL_CPUS};

const KERNEL_TESTS: &str = "kernel";

/// How the names start of the `kernel` tests whose result can differ between kernels. The others
/// test the daemon and the commands, and run in a guest only with `--long` or a filter.
const KERNEL_DEPENDENT: &[&str] = &[
    "buffers::",
    "bytecode::",
    "capture::",
    "commands::cpus::",
    "commands::lifecycle::detach_works_without_a_daemon",
    "commands::lifecycle::the_filter_outlives_its_daemon",
    "hook::",
    "own_connections::",
    "urgent_packets::",
];

/// Of those, the ones that put millions of simulated packets through bytecode that the others cover.
const SLOW_IN_A_GUEST: [&str; 5] = [
    "bytecode::eviction::a_flood",
    "bytecode::eviction::clients_lose",
    "bytecode::flows::no_flood",
    "bytecode::promise::on_one",
    "bytecode::promise::on_sixteen",
];

/// Modules of the `guest` tests that need other CPUs, and QEMU's `-smp` for them.
const OTHER_CPUS: [(&str, &str); 2] =
    [("possible_cpus_128::", "2,maxcpus=128"), (ONLY_BY_NAME, "128")];

/// Emulating 128 CPUs brings a small machine to a halt, so these run only when a filter names them.
const ONLY_BY_NAME: &str = "online_cpus_128::";

/// Kernels that cannot run the filter. Each runs one module of the `guest` tests and no other.
const REFUSED_KERNELS: [(Series, &str); 2] =
    [(Series::V5_10, "old_kernel::"), (Series::Realtime, "realtime::")];

/// Each guest takes 2 GiB.
const MOST_GUESTS: usize = 4;

/// A test program, and the name of a test in it.
type Test<'a> = (&'a Path, String);

pub fn run(host: &Host, kernels: &[Series], selection: &Selection) -> Result<()> {
    let (mut failed, mut ran) = (Vec::new(), false);
    for &series in kernels {
        let results = match series {
            Series::Arm64 => vec![on_arm(host, selection)?],
            _ => on_x86(host, series, selection)?,
        };
        ran |= !results.is_empty();
        if results.contains(&false) {
            failed.push(format!("Linux {series}"));
        }
    }
    ensure!(ran, "no test for a guest matches; a long one needs --long");
    verdict(&failed)
}

/// Returns whether the tests passed, for each guest that was booted.
fn on_x86(host: &Host, series: Series, selection: &Selection) -> Result<Vec<bool>> {
    let built = build(host)?;
    let everything = selection.long || !selection.filter.is_empty();
    let mut by_cpus = BTreeMap::<_, Vec<Test>>::new();
    for program in [KERNEL_TESTS, GUEST_TESTS] {
        let path = built.test(program)?;
        for name in list(host, path, selection)? {
            let is_in = |module: &str| name.starts_with(module);
            let refused = REFUSED_KERNELS.iter().find(|(_, module)| is_in(module));
            let fits = refused == REFUSED_KERNELS.iter().find(|(it, _)| *it == series);
            let depends = program == GUEST_TESTS || KERNEL_DEPENDENT.iter().any(|it| is_in(it));
            let depends = depends && !SLOW_IN_A_GUEST.into_iter().any(is_in);
            let named = selection.filter.iter().any(|filter| is_in(filter));
            if fits && (everything || depends) && (named || !is_in(ONLY_BY_NAME)) {
                let other = OTHER_CPUS.iter().find(|(module, _)| is_in(module));
                by_cpus.entry(other.map_or(USUAL_CPUS, |it| it.1)).or_default().push((path, name));
            }
        }
    }

    // A guest runs one test at a time, so the tests are dealt out to a guest for each CPU.
    let ratelimit = built.program("ratelimit")?;
    let at_once = thread::available_parallelism()?.get().min(MOST_GUESTS);
    let mut results = Vec::new();
    for (cpus, tests) in by_cpus {
        let guests = if cpus == USUAL_CPUS { at_once.min(tests.len()) } else { 1 };
        thread::scope(|scope| {
            let start = |number| {
                let share: Vec<_> = tests.iter().skip(number).step_by(guests).collect();
                scope.spawn(move || in_one_guest(series, cpus, ratelimit, &share))
            };
            for guest in Vec::from_iter((0..guests).map(start)) {
                results.push(guest.join().expect("a guest's thread panicked")?);
            }
            anyhow::Ok(())
        })?;
    }
    Ok(results)
}

/// The names of the selected tests of `program`.
fn list(host: &Host, program: &Path, selection: &Selection) -> Result<Vec<String>> {
    let names = |flags: &[&str]| -> Result<Vec<String>> {
        let text = host.sh.cmd(program).args(flags).args(&selection.filter).read()?;
        Ok(text.lines().filter_map(|line| Some(line.strip_suffix(": test")?.into())).collect())
    };
    let (mut all, long) = (names(&["--list"])?, names(&["--list", "--ignored"])?);
    all.retain(|name| selection.long || !long.contains(name));
    Ok(all)
}

fn in_one_guest(series: Series, cpus: &str, ratelimit: &Path, tests: &[&Test]) -> Result<bool> {
    // A `Host` cannot be shared between threads.
    let host = Host::new()?;
    let mut guest = Guest::new(&host, series)?;
    guest.cpus = cpus;
    guest.files.program(ratelimit, "ratelimit")?;
    let mut script = String::new();
    for (number, tests) in tests.chunk_by(|one, other| one.0 == other.0).enumerate() {
        guest.files.program(tests[0].0, format!("tests-{number}"))?;
        let names = shlex::try_join(tests.iter().map(|(_, name)| name.as_str()))?;
        // Attaching on one emulated CPU while the other runs a program can crash the guest.
        let flags = "--test-threads=1 --include-ignored --exact";
        script += &format!("tests-{number} {flags} {names} || failed=1\n");
    }
    Ok(guest.run(&format!("{script}exit $failed"))? == 0)
}

/// Builds the binary and the `kernel` tests for Arm, and runs those of the bytecode.
fn on_arm(host: &Host, selection: &Selection) -> Result<bool> {
    host.install(&[Purpose::Arm])?;
    host.install_rust_source()?;
    let mut cargo = host.cargo().args(["build", "--target", "aarch64-unknown-linux-gnu"]);
    // The standard library is compiled from source, as for BPF, so that rustup need not add a
    // target. The programs are static, since the guest has no libraries.
    cargo = cargo.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1").envs([
        ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc"),
        ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-Ctarget-feature=+crt-static"),
    ]);
    let packages = ["-p", "ratelimit-user", "-p", "ratelimit-tests"];
    let built = Built::by(cargo.args(packages).args(["--bins", "--test", KERNEL_TESTS]))?;

    let guest = Guest::new(host, Series::Arm64)?;
    guest.files.program(built.program("ratelimit")?, "ratelimit")?;
    guest.files.program(built.test(KERNEL_TESTS)?, "tests")?;
    let bytecode = selection.filter.is_empty().then_some("bytecode::");
    let arguments = shlex::try_join(selection.arguments().chain(bytecode))?;
    Ok(guest.run(&format!("ratelimit doctor && tests --test-threads=1 {arguments}"))? == 0)
}
