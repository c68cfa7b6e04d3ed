//! Keeps the TC program on the interfaces by which the host's requests may leave.

mod clsact;
mod conntrack;
mod finding;
mod hooks;
mod place;
mod seed;
mod tcx;

pub use finding::examine;
pub(crate) use hooks::Hooks;
pub(crate) use place::Place;
