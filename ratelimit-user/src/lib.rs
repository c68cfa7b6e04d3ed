//! The `ratelimit` command line: its arguments, and what people see.

pub mod cli;
mod demo;
mod render;
mod tui;
