//! A running `ratelimit run`.

use std::process::ExitStatus;

use nix::sys::signal::Signal;
use ratelimit_lab::Process;

/// Dropping it is a `kill -9`. A failing test prints its log.
#[must_use = "dropping the daemon kills it"]
#[derive(Debug)]
pub struct Daemon(pub Process);

impl Daemon {
    pub fn log(&self) -> String {
        self.0.output().unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        self.0.wait_ready(|daemon| Ok(daemon.output()?.contains(text))).unwrap();
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        self.0.signal(signal).unwrap();
    }

    /// Sends `signal` and waits for the daemon to end.
    #[track_caller]
    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.0.wait().unwrap()
    }

    /// Stops it in the ordinary way, which must succeed.
    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.end(Signal::SIGTERM);
        assert!(status.success(), "the daemon ended with {status}");
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.end(Signal::SIGKILL);
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.0.output().unwrap_or_default());
        }
    }
}
