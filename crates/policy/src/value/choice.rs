//! Values that are one of a few words.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result};
use clap::ValueEnum;

use super::{quoted, serde_as_text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, ValueEnum)]
pub enum Algorithm {
    #[default]
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
}

impl Algorithm {
    pub fn is_window(self) -> bool {
        matches!(self, Self::FixedWindow | Self::SlidingWindow)
    }
}

/// The XDP mode to ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    #[default]
    Auto,
    Native,
    Generic,
}

fn word(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("no variant is hidden").get_name().to_owned()
}

fn choose<T: ValueEnum>(text: &str, what: &str) -> Result<T> {
    T::from_str(&text.trim().replace(['_', ' '], "-"), true).ok().with_context(|| {
        let words: Vec<_> = T::value_variants().iter().map(word).collect();
        format!("{} is not {what}; use one of {}", quoted(text), words.join(", "))
    })
}

macro_rules! words {
    ($type:ty, $what:expr) => {
        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                choose(text, $what)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&word(self))
            }
        }

        serde_as_text!($type, $what);
    };
}

words!(Algorithm, "an algorithm");
words!(Mode, "an XDP mode");
