//! A helper for this crate's unit tests.

use std::path::Path;

use crate::config::{Config, Flags};

#[track_caller]
pub fn config(text: &str) -> Config {
    Config::parse(text, Path::new("/etc/test.toml"), &Flags::default()).unwrap()
}
