//! Runs the tests on this machine. Its modules run them in guests, and on the packages.

pub mod guests;
pub mod install;

use anyhow::{Result, ensure};

use crate::host::Host;
use crate::host::cargo::{Built, Executable};
use crate::host::packages::Purpose;

/// The tests that need root mostly wait, so more run at once than a small machine has CPUs.
const ROOT_TEST_THREADS: &str = "--test-threads=4";
/// The test program that needs a guest's devices.
const GUEST_TESTS: &str = "guest";

#[derive(clap::Args)]
pub struct Selection {
    /// Only tests whose name contains one of these
    filter: Vec<String>,
    /// Also run the long tests
    #[arg(long)]
    long: bool,
}

impl Selection {
    /// For a test program. The long tests are those that are marked `#[ignore]`.
    fn arguments(&self) -> impl Iterator<Item = &str> {
        self.filter.iter().map(String::as_str).chain(self.long.then_some("--include-ignored"))
    }
}

/// Every test that needs no guest. Only those in `tests/` get root.
pub fn here(host: &Host, selection: &Selection) -> Result<()> {
    host.install(&[Purpose::Lab, Purpose::Services])?;
    let built = build(host)?;
    let path = host.sh.var_os("PATH").unwrap_or_default();
    let variables = [("RATELIMIT_BIN", built.program("ratelimit")?), ("PATH", path.as_ref())];
    let mut tests: Vec<_> = built.tests().filter(|test| test.name() != GUEST_TESTS).collect();
    tests.sort_by_key(|test| (needs_root(host, test), test.name()));

    let mut failed = Vec::new();
    for test in tests {
        let _in_package = host.sh.push_dir(test.folder());
        let command = match needs_root(host, test) {
            true => host.as_root(&variables, &test.path).arg(ROOT_TEST_THREADS),
            false => host.sh.cmd(&test.path).envs(variables),
        };
        eprintln!("Testing {}", test.name());
        if command.args(selection.arguments()).quiet().run().is_err() {
            failed.push(test.name());
        }
    }
    let documentation = host.cargo().args(["test", "--workspace", "--doc", "--"]);
    if documentation.args(&selection.filter).run().is_err() {
        failed.push("documentation");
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
