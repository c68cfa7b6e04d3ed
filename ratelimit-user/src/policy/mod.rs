//! Everything that is to be enforced, whichever input it came from.

mod assemble;
mod describe;
mod host;
mod limit;
mod listing;
mod model;

pub use assemble::Inputs;
pub use host::HostFacts;
pub use limit::*;
pub use listing::*;
pub use model::*;
