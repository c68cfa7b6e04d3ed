use std::process::ExitCode;

fn main() -> ExitCode {
    ratelimit::cli::Cli::from_arguments().run()
}
