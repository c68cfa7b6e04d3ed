//! The control socket: one line of JSON asks, one line answers, and the connection ends.

mod caller;
mod client;
mod lock;
mod protocol;
mod server;

pub use caller::Caller;
pub use client::{Client, Unreachable};
pub use lock::InstanceLock;
pub use protocol::{Answer, Guard, Request, answer};
pub use server::{Socket, group_id};
