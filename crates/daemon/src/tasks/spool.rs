//! Applies the lines that fail2ban appends to the spool file, also those from before the start.
//!
//! The writer is a shell's `>>`, which takes no lock. So the file is renamed before it is read,
//! and never truncated: lines that were applied are overwritten with newlines. A writer that
//! opened the file just before the rename still appends to it, and that line is read in the next
//! round, before another file takes the name.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Read},
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use ratelimit_dataplane::host::Readiness;
use ratelimit_policy::{clock, edit::SpoolLine};
use tokio::time::sleep;
use tracing::{error, info};

use crate::{
    enforcer::{Change, Enforcer},
    handle::Handle,
    logging,
};

const INCOMING: &str = "commands";
const TAKEN: &str = "taken";
/// How many lines of one batch are logged one by one.
const LOGGED_LINES: usize = 20;
const RETRY: Duration = Duration::from_secs(5);

/// A failure only makes a warning: the filter is worth running even where the spool cannot be used.
pub async fn follow(handle: Handle) -> Result<()> {
    let folder: Arc<Path> = handle.with(|it| Ok(it.launch.instance.spool().into())).await?;
    loop {
        let Err(cause) = watch(&handle, &folder).await;
        let warning = format!("cannot read the spool {}: {cause:#}", folder.display());
        let has_lines = [INCOMING, TAKEN].iter().any(|name| folder.join(name).exists());
        let noted = handle.with(move |daemon| {
            let warning = has_lines.then_some(warning);
            warning.iter().filter(|_| daemon.spool_failure.is_none()).for_each(|it| error!("{it}"));
            daemon.spool_failure = warning;
            Ok(())
        });
        noted.await?;
        sleep(RETRY).await;
    }
}

async fn watch(handle: &Handle, folder: &Arc<Path>) -> Result<Infallible> {
    fs::create_dir_all(folder)?;
    let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
    inotify.add_watch(&**folder, AddWatchFlags::IN_MODIFY)?;
    let readiness = Readiness::of(&inotify)?;
    loop {
        let (start, folder) = (Instant::now(), folder.clone());
        let drained = handle.with(move |daemon| {
            drain(&mut daemon.enforcer, &folder)?;
            daemon.spool_failure = None;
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

/// Applies all lines that are waiting in `folder`.
pub fn drain(enforcer: &mut Enforcer, folder: &Path) -> Result<()> {
    let (incoming, taken) = (folder.join(INCOMING), folder.join(TAKEN));
    // Asked first: once there is a new file, the writer is done with the old one.
    let has_new = incoming.try_exists()?;
    apply(enforcer, &taken)?;
    if has_new {
        fs::rename(incoming, &taken)?;
        apply(enforcer, &taken)?;
    }
    Ok(())
}

/// Puts the whole lines of `path` in force with one commit, and then blanks them.
fn apply(enforcer: &mut Enforcer, path: &Path) -> Result<()> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => BufReader::new(file?),
    };
    let (now, wall) = (clock::now(), SystemTime::now());
    let (mut changes, mut bytes, mut length) = (None, Vec::new(), 0);
    let (mut applied, mut refused) = (Vec::new(), 0);
    while file.read_until(b'\n', &mut bytes)? > 0 && bytes.ends_with(b"\n") {
        length += bytes.len() as u64;
        if !bytes.trim_ascii().is_empty() {
            let changes = changes.get_or_insert_with(|| {
                let mut changes = enforcer.local().clone();
                changes.remove_expired(now);
                changes
            });
            let line = String::from_utf8_lossy(&bytes).parse::<SpoolLine>();
            match line.and_then(|line| line.apply(changes, now, wall).map(|()| line)) {
                Ok(line) => applied.push(line),
                Err(cause) => {
                    refused += 1;
                    if refused <= LOGGED_LINES {
                        error!(by = "spool", "skipped a line: {}", logging::one_line(&cause));
                    }
                }
            }
        }
        bytes.clear();
    }
    let Some(changes) = changes else { return Ok(()) };
    enforcer.commit(Change { local: Some(Arc::new(changes)), ..Change::default() })?;
    match applied.len() {
        ..=LOGGED_LINES => {
            applied.iter().for_each(|it| info!(by = "spool", "{}", logging::one_line(it)))
        }
        count => info!(by = "spool", "applied {count} lines"),
    }
    let mut file = File::options().write(true).open(path)?;
    io::copy(&mut io::repeat(b'\n').take(length), &mut file).context("cannot mark it as read")?;
    Ok(())
}
