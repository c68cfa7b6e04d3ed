//! The command line: a module for each command.

mod access;
mod capture;
mod check;
mod detach;
mod doctor;
mod explain;
mod list;
mod options;
mod output;
mod reload;
mod replay;
mod run;
mod set;
mod stats;
mod status;
mod suggest;
mod top;
mod unset;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use ratelimit_api::{control::Client, paths::Instance};
use ratelimit_policy::model::Access;

use self::output::Output;
use crate::demo;

/// Limits the packets of each source address in XDP, before the kernel spends time on them
#[derive(Parser)]
#[command(name = "ratelimit", version, max_term_width = 100, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Which of several limiters on this host
    #[arg(long, global = true, value_name = "NAME", help_heading = "Global options")]
    #[arg(env = "RATELIMIT_INSTANCE", default_value = Instance::DEFAULT)]
    instance: Instance,

    /// Print JSON; with `run`, log in JSON
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
}

const EXAMPLES: &str = "Examples:
  sudo ratelimit demo                             See it work, on no real interface
  sudo ratelimit run eth0 --rate 1000 --dry-run   Count what a limit would drop
  sudo ratelimit run eth0 --rate 1000             Hold each source to 1,000 packets a second
  sudo ratelimit top                              Who is dropped?
  sudo ratelimit detach                           Take the filter off";

#[derive(Subcommand)]
enum Command {
    /// Flood a test host in private network namespaces and show the limiter at work
    Demo,
    Run(run::Run),
    Set(set::Set),
    /// Never drop these sources
    #[command(after_help = access::ALLOW_EXAMPLES)]
    Allow(access::Entries),
    /// Always drop these sources
    #[command(after_help = access::DENY_EXAMPLES)]
    Deny(access::Entries),
    Unset(unset::Unset),
    List(list::List),
    Check(check::Check),
    Reload(reload::Reload),
    Status(status::Status),
    Stats(stats::Stats),
    Top(top::Top),
    Explain(explain::Explain),
    Capture(capture::Capture),
    Replay(replay::Replay),
    Suggest(suggest::Suggest),
    Doctor(doctor::Doctor),
    Detach(detach::Detach),
}

/// What every command is given.
struct Context {
    instance: Instance,
    client: Client,
    output: Output,
}

impl Cli {
    /// Exits after printing the help, the version or what is wrong with the arguments.
    pub fn from_arguments() -> Self {
        Self::try_parse().unwrap_or_else(|error| output::safe_usage_error(error).exit())
    }

    pub fn run(self) -> ExitCode {
        let Self { command, instance, json } = self;
        let context = Context { client: Client::new(&instance), instance, output: Output { json } };
        command.run(&context).map_or_else(|error| output::fail(&error), |()| ExitCode::SUCCESS)
    }
}

impl Command {
    fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Demo => demo::run(context.output.json),
            Self::Run(command) => command.run(context),
            Self::Set(command) => command.run(context),
            Self::Allow(entries) => entries.add(Access::Allow, context),
            Self::Deny(entries) => entries.add(Access::Deny, context),
            Self::Unset(command) => command.run(context),
            Self::List(command) => command.run(context),
            Self::Check(command) => command.run(context),
            Self::Reload(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Stats(command) => command.run(context),
            Self::Top(command) => command.run(context),
            Self::Explain(command) => command.run(context),
            Self::Capture(command) => command.run(context),
            Self::Replay(command) => command.run(context),
            Self::Suggest(command) => command.run(context),
            Self::Doctor(command) => command.run(context),
            Self::Detach(command) => command.run(context),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parse(line: &str) -> Result<Cli, clap::Error> {
        Cli::try_parse_from(line.split_whitespace())
    }

    #[test]
    fn every_example_in_the_help_parses() {
        let root = Cli::command();
        let helps = root.get_subcommands().chain([&root]).filter_map(|it| it.get_after_help());
        let helps: Vec<_> = helps.map(ToString::to_string).collect();
        let examples: Vec<_> = (helps.iter().flat_map(|help| help.lines()))
            .filter_map(|line| line.strip_prefix("  ")?.split("  ").next())
            .map(|example| example.trim_start_matches("sudo "))
            .collect();
        assert!(examples.len() > 20);
        for example in examples {
            parse(example).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }

    #[test]
    fn nonsense_is_wrong_usage() {
        for line in [
            "run eth0 --rate 0",
            "run eth0 --rate -5",
            "set",
            "set 203.0.113.7 --total 100",
            "deny",
            "capture -w x -c 0",
            "replay x --mtu 100",
            "suggest x --for 1m",
            "suggest --host 192.0.2.1",
            "unset",
            "unset --all 203.0.113.7",
            "unset --rule dns --tag x",
            "--instance ../x status",
        ] {
            let error = parse(&format!("ratelimit {line}")).err();
            assert_eq!(error.map(|error| error.exit_code()), Some(2), "{line}");
        }
    }
}
