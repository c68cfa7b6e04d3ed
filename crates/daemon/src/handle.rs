//! Lets tasks run jobs on the daemon's state, one at a time.

use std::sync::Arc;

use anyhow::{Context, Result};
use ratelimit_dataplane::snapshot::Activity;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    task::spawn_blocking,
};

use crate::{memory, state::Daemon};

type Job = Box<dyn FnOnce(&mut Daemon) + Send>;

#[derive(Clone)]
pub struct Handle {
    /// Each task waits for its job, so the queue is never longer than there are tasks.
    jobs: mpsc::UnboundedSender<Job>,
    /// Held from reading lists until they are in force.
    pub loading: Arc<Mutex<()>>,
    /// Held during a capture, since the program has one tap.
    pub tapping: Arc<Mutex<()>>,
    /// Held during a scan of the table of sources, since each scan needs much memory. It keeps the
    /// last scan while `top` is open.
    pub scanning: Arc<Mutex<Option<Arc<Activity>>>>,
}

impl Handle {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Job>) {
        let (jobs, receiver) = mpsc::unbounded_channel();
        (
            Self {
                jobs,
                loading: Arc::default(),
                scanning: Arc::default(),
                tapping: Arc::default(),
            },
            receiver,
        )
    }

    /// Runs `job` while nothing else uses the daemon. It must be quick.
    pub async fn with<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Daemon) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = oneshot::channel();
        self.jobs.send(Box::new(move |daemon| drop(sender.send(job(daemon))))).ok();
        result.await.context("the daemon is stopping")?
    }
}

/// Runs slow work without holding up the daemon.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(|| {
        let result = work();
        memory::give_back();
        result
    })
    .await?
}
