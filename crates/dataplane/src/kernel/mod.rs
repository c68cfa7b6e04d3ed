//! Owns the maps and programs. Nothing else in the daemon touches them.

mod blocks;
mod filter;
mod mapped;
mod maps;
mod migrate;
mod peers;
mod pins;
mod program;
mod publish;
mod read;
mod rule_slots;
mod simulation;
pub mod sys;
mod table;
mod tap;

pub use ratelimit_common::outcome::{Outcome, Reason};

pub use self::{
    blocks::Block,
    filter::{Filter, Options},
    program::{Framing, Program},
    publish::{LoadedLists, Prepared},
    read::*,
    simulation::{Arrival, Judgement, Simulation},
    tap::{Sample, TapOptions, TapReader},
};
