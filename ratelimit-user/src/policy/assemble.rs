//! Makes one policy of all inputs.

use super::{HostFacts, Listing, Policy};
use crate::{clock::Moment, config::Config, store::Changes};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The file, with the flags applied.
    pub config: &'a Config,
    pub fleet: &'a Changes,
    pub local: &'a Changes,
    pub host: &'a HostFacts,
}

impl Inputs<'_> {
    /// Never fails: a stored or fleet setting that does not fit is left out and shown in
    /// [`Listing::ignored`].
    pub fn policy(&self, _now: Moment) -> Policy {
        todo!()
    }

    pub fn listing(&self, _now: Moment) -> Listing {
        todo!()
    }
}
