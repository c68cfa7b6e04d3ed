//! Reads capture files, replays them through the program, and suggests limits from them.

mod heaviest;
pub mod recording;
pub mod replay;
pub mod suggest;
