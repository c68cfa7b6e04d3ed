//! Children that cannot outlive their owner.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// Long enough for the verifier on an emulated CPU.
const PATIENCE: Duration = Duration::from_secs(120);

/// A command of a [`Host`](crate::Host), running in the background with its output kept.
/// Dropping it kills it and its children.
#[derive(Debug)]
pub struct Process {
    child: Child,
    output: File,
    _keeps_parent_thread: mpsc::Sender<()>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Result<Self> {
        let output = File::from(memfd_create("output", MFdFlags::MFD_CLOEXEC)?);
        fcntl(&output, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        command.process_group(0);

        // The kernel kills the child when the thread that started it ends, so it gets its own.
        let (report, started) = mpsc::channel();
        let (keep, dropped) = mpsc::channel();
        thread::spawn(move || {
            let child = command.spawn().with_context(|| cannot_start(&command));
            if report.send(child).is_ok() {
                dropped.recv().ok();
            }
        });
        Ok(Self { child: started.recv()??, output, _keeps_parent_thread: keep })
    }

    pub fn id(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// All that it has written to stdout and stderr so far.
    pub fn output(&self) -> Result<String> {
        // Opened anew, to read from the start.
        let bytes = fs::read(format!("/proc/self/fd/{}", self.output.as_raw_fd()))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.ensure_running()?;
        Ok(kill(self.id(), signal)?)
    }

    /// Waits for it to end by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_until("the process to end", || Ok(self.exit_status()?.is_some()))?;
        Ok(self.child.wait()?)
    }

    /// Waits until `ready`, and fails with the process's output if it ends first.
    pub fn wait_ready(&mut self, mut ready: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        wait_until("the process to be ready", || {
            self.ensure_running()?;
            ready(self)
        })
    }

    fn ensure_running(&mut self) -> Result<()> {
        match self.exit_status()? {
            Some(status) => anyhow::bail!("it ended ({status}): {}", self.output()?.trim_end()),
            None => Ok(()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The id of a child that has been waited for may be someone else's by now.
        if let Ok(None) = self.child.try_wait() {
            killpg(self.id(), Signal::SIGKILL).ok();
            self.child.wait().ok();
        }
    }
}

/// Runs `command` and returns its stdout. Any exit code but 0 is an error that quotes its stderr.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| cannot_start(command))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {}", complaint.trim_end());
    Ok(String::from_utf8(output.stdout)?)
}

/// Asks `done` again and again, and gives up after two minutes.
pub fn wait_until(what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !done()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep((start.elapsed() / 8).max(Duration::from_millis(2)));
    }
    Ok(())
}

fn cannot_start(command: &Command) -> String {
    let program = command.get_program();
    let package = if program == "ip" { " (its package is iproute2)" } else { "" };
    format!("cannot start {}: is it installed{package}?", program.display())
}
