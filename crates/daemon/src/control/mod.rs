//! The daemon's end of the control socket.

mod caller;
mod connection;
mod lock;
mod server;

pub use caller::Caller;
pub use connection::Connection;
pub use lock::InstanceLock;
pub use server::{Socket, group_id};
