//! Everything that is to be enforced, whichever input it came from.

mod address_set;
mod assemble;
mod describe;
mod host;
mod layers;
mod limit;
mod listing;
mod model;

pub use address_set::AddressRange;
pub use assemble::Inputs;
pub use host::{HostFacts, OwnAddresses};
pub(crate) use layers::Layered;
pub use limit::*;
pub use listing::*;
pub use model::*;
