//! The daemon, which is the only writer of an instance's policy and maps.

mod control;
mod daemon;
mod fleet;
mod metrics;
mod pcap;
mod private_folders;

pub use self::{
    control::InstanceLock,
    daemon::{Launch, run},
};
