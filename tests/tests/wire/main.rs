//! The real binary with real packets between network namespaces.

mod accuracy;
mod frames;
mod handover;
mod interfaces;
