//! Accepts clients on the control socket. A slow client delays other clients only briefly, and
//! never blocks the daemon.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use nix::unistd::{Gid, Group};
use ratelimit_api::{
    control::protocol::{NOT_PERMITTED, Request},
    paths::Instance,
};
use tokio::{
    net::UnixListener,
    sync::{Semaphore, watch},
    time::sleep,
};
use tracing::warn;

use super::{Caller, Connection, InstanceLock};

/// Half the usual limit of open files. Further clients wait in the socket's backlog.
const MAX_CLIENTS: usize = 512;

/// The listening socket. Dropping it removes its file.
pub struct Socket {
    path: PathBuf,
    listener: Arc<UnixListener>,
    group: watch::Sender<Option<Gid>>,
}

/// Looks a group up by its name or number.
pub fn group_id(name: &str) -> Result<Gid> {
    let named = Group::from_name(name).ok().flatten().map(|group| group.gid);
    named.or(name.parse().ok().map(Gid::from_raw)).with_context(|| {
        format!("there is no group {name:?}; create it with `sudo groupadd --system {name}`")
    })
}

impl Socket {
    pub fn bind(instance: &Instance, _: &InstanceLock) -> Result<Self> {
        let path = instance.socket();
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok(Self { path, listener: Arc::new(listener), group: watch::Sender::new(None) })
    }

    /// Sets who may use the socket besides root.
    pub fn admit(&self, group: Option<Gid>) -> Result<()> {
        self.group.send_replace(group);
        let mode = match group.map(|group| chown(&self.path, None, Some(group.as_raw()))) {
            None => 0o600,
            Some(Ok(())) => 0o660,
            // Without CAP_CHOWN the file cannot be given to the group. Each client's credentials
            // are still checked.
            Some(Err(_)) => 0o666,
        };
        fs::set_permissions(&self.path, Permissions::from_mode(mode))
            .with_context(|| format!("cannot set the permissions of {}", self.path.display()))
    }

    /// Answers each request with `respond`, for ever.
    pub fn serve<R, F>(&self, respond: R) -> impl Future<Output = Result<()>> + use<R, F>
    where
        R: Fn(Request, Caller, Connection) -> F + Clone + Send + 'static,
        F: Future<Output = ()> + Send,
    {
        let (listener, group) = (self.listener.clone(), self.group.subscribe());
        let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
        async move {
            loop {
                let permit = permits.clone().acquire_owned().await?;
                let stream = match listener.accept().await {
                    Ok((stream, _)) => stream,
                    Err(error) => {
                        warn!("cannot accept a client: {error}");
                        sleep(Duration::from_millis(100)).await;
                        continue;
                    }
                };
                let caller = Caller::admit(&stream, *group.borrow());
                let respond = respond.clone();
                tokio::spawn(async move {
                    let mut connection = Connection::new(stream);
                    match caller {
                        None => connection.finish(Err(anyhow!(NOT_PERMITTED))).await,
                        Some(caller) => match connection.receive().await {
                            Ok(request) => respond(request, caller, connection).await,
                            Err(error) => connection.finish(Err(error)).await,
                        },
                    }
                    drop(permit);
                });
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
