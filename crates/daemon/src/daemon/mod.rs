//! The daemon: the only writer of an instance's policy. It is never on the packet path.
//!
//! One task owns the [`Daemon`] and runs the jobs that the others send through a [`Handle`].
//! What takes long, such as reading lists or scanning the table, runs on other threads.

mod addresses;
mod capture;
mod changes;
mod fleet;
mod gateways;
mod handle;
mod launch;
mod lifecycle;
mod logging;
mod memory;
mod news;
mod reload;
mod requests;
mod snapshots;
mod ssh_guard;
mod summary;
mod watching;

use std::{sync::Arc, time::Instant};

use ratelimit_dataplane::{attach::Attachments, kernel::Filter};
use ratelimit_policy::{
    config::Config,
    lists::ListReport,
    model::HostFacts,
    resolve::Inputs,
    store::{Changes, Store},
};

pub use self::{handle::Handle, launch::Launch, lifecycle::run};
use crate::{control::Socket, metrics::Endpoint};

pub struct Daemon {
    launch: Arc<Launch>,
    started: Instant,
    config: Arc<Config>,
    host: HostFacts,
    lists: Vec<ListReport>,
    fleet: fleet::Membership,
    local: Changes,
    store: Store,
    /// Why the stored changes could not be read at the start.
    store_damage: Option<String>,
    filter: Filter,
    attachments: Attachments,
    socket: Socket,
    metrics: Endpoint,
    samples: snapshots::Samples,
}

impl Daemon {
    /// What the policy in force is made of.
    fn inputs(&self) -> Inputs<'_> {
        let fleet = &self.fleet.changes;
        Inputs { config: &self.config, fleet, local: &self.local, host: &self.host }
    }
}
