//! Everything that a running daemon holds.

use std::{sync::Arc, time::Instant};

use ratelimit_policy::lists::ListReport;

use crate::{
    control::Socket, enforcer::Enforcer, launch::Launch, membership::Membership, metrics::Endpoint,
    samples::Samples,
};

pub struct Daemon {
    pub launch: Arc<Launch>,
    pub started: Instant,
    pub enforcer: Enforcer,
    /// One report for each list in force.
    pub lists: Vec<ListReport>,
    pub fleet: Membership,
    pub socket: Socket,
    pub metrics: Endpoint,
    pub samples: Samples,
}
