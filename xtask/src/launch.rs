//! Builds the demo or the benchmark as the user, and runs it as root.

use std::process::ExitCode;

use anyhow::Result;

use crate::host::packages::Purpose;
use crate::host::{Host, hand_over};

pub fn demo(host: &Host, args: &[String]) -> Result<ExitCode> {
    host.install(&[Purpose::Lab])?;
    let built = host.build(&[])?;
    hand_over(host.as_root(&[], built.program("ratelimit")?).arg("demo").args(args))
}

pub fn bench(host: &Host, args: &[String]) -> Result<ExitCode> {
    host.install(&[Purpose::Lab, Purpose::Bench])?;
    let built = host.build(&["--release", "-p", "ratelimit-user", "-p", "ratelimit-bench"])?;
    let variables = [("RATELIMIT_BIN", built.program("ratelimit")?)];
    hand_over(host.as_root(&variables, built.program("ratelimit-bench")?).args(args))
}
