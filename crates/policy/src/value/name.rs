//! Names that users choose.

use std::{fmt, ops::Deref, str::FromStr};

use anyhow::{Error, Result, ensure};

use super::{quoted, serde_as_text};

macro_rules! name {
    ($type:ident, $what:expr) => {
        /// 1 to 64 bytes without control characters.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(String);

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                ensure!(
                    text.len() <= 64 && !text.trim().is_empty() && !text.contains(char::is_control),
                    "{} cannot be {}; use 1 to 64 bytes without control characters",
                    quoted(text),
                    $what
                );
                Ok(Self(text.to_owned()))
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        serde_as_text!($type, $what);
    };
}

name!(RuleName, "a rule's name");
name!(Tag, "a tag");

impl RuleName {
    /// The rule for traffic that no other matches.
    pub const DEFAULT: &str = "default";
}

impl Default for RuleName {
    fn default() -> Self {
        Self(Self::DEFAULT.to_owned())
    }
}
