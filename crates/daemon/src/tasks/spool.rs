//! Applies the spool whenever a line is appended to it.

use std::{
    convert::Infallible,
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use ratelimit_dataplane::host::Readiness;
use tokio::time::sleep;
use tracing::error;

use crate::{handle::Handle, state::Daemon};

const RETRY: Duration = Duration::from_secs(5);

/// A failure only makes a warning: the filter is worth running even where the spool cannot be used.
pub async fn follow(handle: Handle) -> Result<()> {
    let folder = handle.with(|it| Ok(it.spool.folder.clone())).await?;
    loop {
        let Err(cause) = watch(&handle, &folder).await;
        let warning = format!("cannot read the spool {}: {cause:#}", folder.display());
        let noted = handle.with(move |Daemon { spool, .. }| {
            let warning = spool.files().iter().any(|it| it.exists()).then_some(warning);
            warning.iter().filter(|_| spool.failure.is_none()).for_each(|it| error!("{it}"));
            spool.failure = warning;
            Ok(())
        });
        noted.await?;
        sleep(RETRY).await;
    }
}

async fn watch(handle: &Handle, folder: &Path) -> Result<Infallible> {
    fs::create_dir_all(folder)?;
    let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
    inotify.add_watch(folder, AddWatchFlags::IN_MODIFY)?;
    let readiness = Readiness::of(&inotify)?;
    loop {
        let start = Instant::now();
        let drained = handle.with(|daemon| {
            daemon.spool.drain(&mut daemon.enforcer)?;
            daemon.spool.failure = None;
            Ok(())
        });
        drained.await?;
        // Lines that come in a rush share one commit.
        sleep((start.elapsed() * 4).min(Duration::from_secs(1))).await;
        readiness.arrival().await?;
        while let Ok(events) = inotify.read_events() {
            let removed = events.iter().any(|it| it.mask.contains(AddWatchFlags::IN_IGNORED));
            ensure!(!removed, "the folder was removed");
        }
    }
}
