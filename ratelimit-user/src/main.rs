use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    ratelimit::cli::Cli::parse().run()
}
