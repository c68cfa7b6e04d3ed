//! Facts about the host's network and kernel, and the checks of `doctor`.

mod addresses;
pub mod doctor;
pub mod drivers;
mod ethtool;
mod finding;
mod interface;
mod pppoe;
pub mod prerequisites;
mod release;
mod routes;
mod stacking;
mod tunnel;

pub use addresses::facts;
pub use finding::{Finding, Severity};
pub use interface::{Interface, Interfaces};
pub(crate) use routes::Routes;
pub use stacking::Overlap;

pub use crate::{netlink::Notifications, readiness::Readiness};
