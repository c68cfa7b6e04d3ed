//! The real binary with real packets between network namespaces.

mod accuracy;
mod doctor;
mod faults;
mod floods;
mod frames;
mod handover;
mod interfaces;
mod own_traffic;
mod reflection;
