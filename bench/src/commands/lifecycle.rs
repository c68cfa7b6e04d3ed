//! How long it takes to start a daemon, until `status` says that it filters, and to detach.

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use ratelimit_lab::Limiter;

use super::subject::Subject;
use crate::report::{Figures, milliseconds};

/// Times each step once, and leaves the subject with a new program and an empty table.
pub fn measure(figures: &mut Figures, state: &str, subject: &mut Subject) -> Result<()> {
    let mut add = |what: &str, time| figures.add(&format!("{state}: {what}"), time, "ms", None);
    let sources = subject.max_sources;
    kill(subject)?;
    add("run, adopting the filter", start(subject, sources))?;
    kill(subject)?;
    add("run, with another max_sources", start(subject, sources + 1024))?;
    kill(subject)?;
    add("detach", milliseconds(|| subject.server.limiter.text("detach")))?;
    ensure!(subject.server.program().is_err(), "the filter is still attached");
    add("run", start(subject, sources))
}

/// The filter stays.
fn kill(Subject { server, .. }: &mut Subject) -> Result<()> {
    server.daemon.signal(Signal::SIGKILL)?;
    server.daemon.wait().map(drop)
}

fn start(Subject { server, policy, .. }: &mut Subject, max_sources: u32) -> Result<f64> {
    server.host().write(Limiter::CONFIG, policy.clone().with("max_sources", max_sources).config)?;
    milliseconds(|| {
        server.daemon = server.limiter.start(server.wire.interface())?;
        Ok(())
    })
}
