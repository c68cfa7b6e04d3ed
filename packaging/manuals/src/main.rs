//! Writes man pages and shell completions, from the definition of the command line.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use ratelimit::cli::Cli;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "ratelimit"),
    (Shell::Fish, "fish/vendor_completions.d", "ratelimit.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_ratelimit"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("name the `share` folder")?);
    let folder = |name| {
        let path = share.join(name);
        fs::create_dir_all(&path).map(|()| path)
    };
    clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
    for (shell, place, name) in COMPLETIONS {
        let mut file = fs::File::create(folder(place)?.join(name))?;
        clap_complete::generate(shell, &mut Cli::command(), "ratelimit", &mut file);
    }
    Ok(())
}
