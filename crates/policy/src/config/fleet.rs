//! The `[fleet]` table.

use std::{env, fmt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::value::printable;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FleetConfig {
    pub url: FleetUrl,
    pub password_file: Option<PathBuf>,
    /// The name of an environment variable.
    pub password_env: Option<String>,
    /// Starts every key, so that fleets can share a server.
    #[serde(default = "default_prefix")]
    pub prefix: String,
    pub ca_file: Option<PathBuf>,
    /// This host's name in the fleet, in place of its host name.
    pub name: Option<String>,
}

fn default_prefix() -> String {
    "ratelimit".to_owned()
}

impl FleetConfig {
    /// Reads the password from `password_file` or `password_env`.
    pub fn password(&self) -> Result<Option<String>> {
        if let Some(path) = &self.password_file {
            let text = crate::files::text::read(path, 64 << 10).with_context(|| {
                format!("cannot read the password_file {}", printable(path.display()))
            })?;
            return Ok(Some(text.trim_end_matches(['\r', '\n']).to_owned()));
        }
        // The error of `var` would show the value.
        let read = |name| env::var(name).ok().context("the variable in password_env is not set");
        self.password_env.as_ref().map(read).transpose()
    }
}

/// A server's URL. It prints without the parts that can hold a password.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct FleetUrl(String);

impl FleetUrl {
    /// The whole URL, for the client library only.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for FleetUrl {
    type Error = anyhow::Error;

    fn try_from(url: String) -> Result<Self> {
        let schemes = ["redis", "rediss", "valkey", "valkeys", "unix", "redis+unix", "valkey+unix"];
        ensure!(
            url.split_once("://").is_some_and(|(s, rest)| schemes.contains(&s) && !rest.is_empty()),
            "the url must look like redis://HOST:PORT, rediss://HOST:PORT or unix:///PATH"
        );
        Ok(Self(url))
    }
}

impl fmt::Display for FleetUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, rest) = self.0.split_once("://").unwrap_or_default();
        // A password before the host may hold a `?`, and one in the query an `@`.
        let start = rest.rfind('@').map_or(0, |at| at + 1);
        let end = rest.find('?').unwrap_or(rest.len());
        write!(f, "{scheme}://{}", rest.get(start..end).unwrap_or("..."))
    }
}

impl fmt::Debug for FleetUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
