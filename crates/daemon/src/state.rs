//! Everything that a running daemon holds.

use std::{sync::Arc, time::Instant};

use ratelimit_policy::lists::{Geo, ListReport};

use crate::{
    control::Socket, enforcer::Enforcer, launch::Launch, membership::Membership, metrics::Endpoint,
    samples::Samples, spool::Spool,
};

pub struct Daemon {
    pub launch: Arc<Launch>,
    pub started: Instant,
    pub enforcer: Enforcer,
    /// One report for each list in force.
    pub lists: Vec<ListReport>,
    pub geo: Geo,
    /// Why the last reload changed nothing.
    pub reload_failure: Option<String>,
    pub spool: Spool,
    pub fleet: Membership,
    pub socket: Socket,
    pub metrics: Endpoint,
    pub samples: Samples,
}
