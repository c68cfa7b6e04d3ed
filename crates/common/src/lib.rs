//! What the XDP program and the daemon must agree on: the layout of every map, and the logic
//! that both run on it. Time is always an argument, so all of it is tested on the host.
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics, asm_experimental_arch))]
#![cfg_attr(
    target_arch = "bpf",
    expect(internal_features, reason = "BPF's atomics exist only as intrinsics")
)]

pub mod address;
pub mod control;
pub mod flow;
pub mod hash;
pub mod meter;
pub mod opaque;
pub mod outcome;
pub mod policy;
pub mod report;
pub mod settings;
pub mod shared;
pub mod state;
pub mod time;
