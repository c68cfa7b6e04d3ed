//! Runs the tests: on this machine, or on Debian's kernels under QEMU.

pub mod install;

use anyhow::{Context, Result, ensure};

use crate::host::Host;
use crate::host::cargo::{Built, Executable};
use crate::host::packages::Purpose;
use crate::vm::{Guest, Series};

/// More at once would starve the senders of tests that measure a rate.
const ROOT_TEST_THREADS: &str = "--test-threads=2";

/// Every test of the workspace. Only those in `tests/` get root.
pub fn here(host: &Host, filter: Option<&str>) -> Result<()> {
    host.install(&[Purpose::Lab, Purpose::Services])?;
    let built = build(host)?;
    let path = host.sh.var_os("PATH").unwrap_or_default();
    let variables = [("RATELIMIT_BIN", built.program("ratelimit")?), ("PATH", path.as_ref())];
    let mut tests: Vec<_> = built.tests().collect();
    tests.sort_by_key(|test| (needs_root(host, test), test.name()));

    let mut failed = Vec::new();
    for test in tests {
        let _in_package = host.sh.push_dir(test.folder());
        let command = match needs_root(host, test) {
            true => host.as_root(&variables, &test.path).arg(ROOT_TEST_THREADS),
            false => host.sh.cmd(&test.path).envs(variables),
        };
        eprintln!("Testing {}", test.name());
        if command.args(filter).quiet().run().is_err() {
            failed.push(test.name());
        }
    }
    if host.cargo().args(["test", "--workspace", "--doc"]).args(filter).run().is_err() {
        failed.push("documentation");
    }
    verdict(&failed)
}

/// The `kernel` tests, once on each kernel.
pub fn in_guests(host: &Host, kernels: &[Series], filter: Option<&str>) -> Result<()> {
    let built = build(host)?;
    let test = built.tests().find(|test| needs_root(host, test) && test.name() == "kernel");
    let test = test.context("cargo built no `kernel` tests")?;
    let filter = shlex::try_join(filter)?;
    // Attaching on one emulated CPU while the other runs a program can crash the guest.
    let command = format!("kernel-tests --include-ignored --test-threads=1 {filter}");

    let mut failed = Vec::new();
    for &series in kernels {
        let guest = Guest::new(host, series)?;
        guest.files.program(&test.path, "kernel-tests")?;
        if guest.run(built.program("ratelimit")?, &command)? != 0 {
            failed.push(format!("Linux {series}"));
        }
    }
    verdict(&failed)
}

fn build(host: &Host) -> Result<Built> {
    host.build(&["--workspace", "--bins", "--tests"])
}

fn needs_root(host: &Host, test: &Executable) -> bool {
    test.folder() == host.root.join("tests")
}

fn verdict(failed: &[impl std::borrow::Borrow<str>]) -> Result<()> {
    ensure!(failed.is_empty(), "tests failed: {}", failed.join(", "));
    eprintln!("All tests passed");
    Ok(())
}
