//! Everything that is to be enforced, whichever input it came from.

mod limit;
mod model;

pub use limit::*;
pub use model::*;
