//! What the host is like: its network and its kernel.

mod addresses;
pub mod doctor;
mod ethtool;
mod finding;
mod interface;
mod netlink;
pub mod prerequisites;
mod readiness;

pub use addresses::{facts, forwards};
pub use finding::{Finding, Severity};
pub use interface::{Interface, Interfaces};
pub use netlink::Notifications;
pub use readiness::Readiness;
