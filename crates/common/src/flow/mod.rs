//! Which connections the host has, learnt from the packets that it sends.
//!
//! The egress program tells the [`Tracker`] of each packet that leaves, and the XDP program asks it
//! about each one that arrives. Captures are read with the same logic.

mod fragments;
mod id;
mod ports;
mod table;
mod tracker;

pub use fragments::{Datagram, Fragments};
pub use id::{Flow, FlowId, FlowTime};
pub use ports::{OwnFilter, ServedPorts};
pub use table::{FlowLine, Lines, Table};
pub use tracker::{Connection, Departure, FlowState, Segment, Sender, Tracker};
