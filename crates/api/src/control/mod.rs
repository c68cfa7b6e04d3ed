//! The control socket. A client sends one line of JSON and gets one line back, and then the
//! connection ends. Only a capture has several replies.

mod client;
pub mod protocol;
mod session;
mod usage;

pub use client::{Client, Conversation, Unreachable};
pub use protocol::{Answer, Request, SshGuard, answer};
pub use session::CaptureSession;
pub use usage::{WrongUsage, wrong_usage};
