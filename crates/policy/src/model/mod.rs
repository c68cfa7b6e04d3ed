//! The model of a policy: rules, overrides, entries and address sets. It knows nothing of where
//! they came from.

mod address_set;
mod describe;
mod host;
mod internet;
mod limit;
mod listing;
mod override_check;
mod policy;

pub use address_set::AddressRange;
pub use host::{HostFacts, OwnAddresses};
pub use limit::*;
pub use listing::*;
pub(crate) use override_check::OverrideCheck;
pub use policy::*;
