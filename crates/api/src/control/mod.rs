//! The control socket: one line of JSON asks, one line answers, and the connection ends.
//! Only a capture has several answers.

mod client;
pub mod protocol;
mod session;
mod usage;

pub use client::{Client, Conversation, Unreachable};
pub use protocol::{Answer, Guard, Request, answer};
pub use session::Session;
pub use usage::{WrongUsage, wrong_usage};
