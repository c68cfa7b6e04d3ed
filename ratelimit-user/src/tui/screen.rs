//! Switches the terminal to full screen, and restores it however the program ends.

use std::{
    io::{self, stdout},
    mem::ManuallyDrop,
    panic, process,
};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, raise};
use ratatui::{
    DefaultTerminal, Frame, Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::{DisableBracketedPaste, EnableBracketedPaste},
        execute,
        terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
    },
};

/// The `Terminal` is never dropped, since that panics after a hang-up. `leave` cleans up instead.
pub struct Screen(ManuallyDrop<DefaultTerminal>);

impl Screen {
    pub fn open() -> Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            leave();
            report(panic);
            // If a worker panics, the view must not go on drawing over the message.
            process::exit(101);
        }));
        let screen = Self(ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?));
        enter().context("cannot take over the terminal; `top -n 20` prints a table")?;
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> Result<()> {
        self.0.draw(draw).map(drop).context("cannot draw on the terminal")
    }

    /// Returns when the shell brings the program back.
    pub fn suspend(&mut self) -> Result<()> {
        leave();
        raise(Signal::SIGSTOP)?;
        enter()?;
        // A new `Terminal` redraws the whole screen.
        *self.0 = Terminal::new(CrosstermBackend::new(stdout()))?;
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}

/// Bracketed paste keeps pasted text from being read as keys, which could deny a source.
fn enter() -> io::Result<()> {
    enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, EnableBracketedPaste)
}

/// Fails only if the terminal is gone.
fn leave() {
    execute!(stdout(), DisableBracketedPaste, LeaveAlternateScreen, Show).ok();
    disable_raw_mode().ok();
}

#[cfg(test)]
mod tests {
    use std::{env, fs::File, io::Read, process::Command, thread};

    use nix::{pty::openpty, sys::termios::tcgetattr};

    use super::*;

    /// Runs itself a second time, on a terminal, to panic there.
    #[test]
    fn a_panic_in_any_thread_gives_the_terminal_back() {
        const ON_TERMINAL: &str = "PANIC_ON_TERMINAL";
        if env::var_os(ON_TERMINAL).is_some() {
            let _screen = Screen::open().unwrap();
            thread::spawn(|| panic!("on purpose")).join().unwrap();
        }
        let pty = openpty(None, None).unwrap();
        let (before, end) = (tcgetattr(&pty.slave).unwrap(), || pty.slave.try_clone().unwrap());
        let status = Command::new(env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .envs([(ON_TERMINAL, "1"), ("RUST_BACKTRACE", "0")])
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .status();
        assert_eq!(status.unwrap().code(), Some(101));
        assert_eq!(tcgetattr(&pty.slave).unwrap(), before);

        let (mut master, mut output) = (File::from(pty.master), Vec::new());
        let mut chunk = [0; 4096];
        while !String::from_utf8_lossy(&output).contains("on purpose") {
            let length = master.read(&mut chunk).unwrap();
            output.extend(&chunk[..length]);
        }
        let output = String::from_utf8_lossy(&output);
        let [entered, left, told] = ["\x1b[?1049h", "\x1b[?1049l\x1b[?25h", "on purpose"]
            .map(|it| output.find(it).unwrap());
        assert!(entered < left && left < told, "{output:?}");
    }
}
