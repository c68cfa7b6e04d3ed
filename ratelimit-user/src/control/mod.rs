//! The control socket: one line of JSON asks, one line answers, and the connection ends.
//! Only a capture has several answers.

mod caller;
mod client;
mod connection;
mod lock;
mod protocol;
mod server;
mod usage;

pub use caller::Caller;
pub use client::{Client, Conversation, Unreachable};
pub use connection::Connection;
pub use lock::InstanceLock;
pub use protocol::{Answer, Guard, Request, answer};
pub use server::{Socket, group_id};
pub use usage::{WrongUsage, wrong_usage};
