//! What the host is like: its network and its kernel.

mod addresses;
pub mod doctor;
mod ethtool;
mod finding;
mod interface;
pub mod prerequisites;

pub use addresses::{facts, forwards};
pub use finding::{Finding, Severity};
pub use interface::{Interface, Interfaces};

pub use crate::{netlink::Notifications, readiness::Readiness};
