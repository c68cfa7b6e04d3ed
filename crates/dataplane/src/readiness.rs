//! Lets a task wait for a ring buffer or socket that something else reads.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use tokio::io::{Interest, unix::AsyncFd};

pub struct Readiness(AsyncFd<OwnedFd>);

impl Readiness {
    pub fn of(source: &impl AsFd) -> io::Result<Self> {
        let duplicate = source.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open and the same for as long as it exists.
        Ok(Self(unsafe { AsyncFd::register_with_interest(duplicate, Interest::READABLE) }?))
    }

    /// Waits until new data has arrived. The caller must read all of it before calling again.
    pub async fn arrival(&self) -> io::Result<()> {
        self.0.readable().await.map(|mut ready| ready.clear_ready())
    }
}
