//! Building, sending and counting packets.

mod flood;
mod packet;
mod receiver;
#[cfg(feature = "testing")]
mod schedule;
mod sender;
mod socket;
mod template;

pub use flood::{Flood, Sources};
pub use packet::{Packet, TcpFlags};
pub use receiver::{Receiver, Tally};
#[cfg(feature = "testing")]
pub use schedule::{Schedule, write_capture};
pub use sender::{Sender, Sent};
