//! Whether the host is protected.

use std::{fmt, path::PathBuf};

use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};

use super::LinkStatus;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub instance: String,
    /// `None` if no daemon answers.
    pub daemon: Option<DaemonStatus>,
    pub interfaces: Vec<InterfaceStatus>,
    pub table: Option<TableStatus>,
    pub floods: Vec<FloodRow>,
    pub fleet: Option<LinkStatus>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub pid: u32,
    pub version: String,
    pub uptime_seconds: u64,
    pub config: Option<PathBuf>,
    pub dry_run: bool,
    /// Whether anything in the policy can drop packets, or could if this were not a dry run.
    pub restricts: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nat64_prefixes: Vec<Ipv6Net>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InterfaceStatus {
    pub name: String,
    pub state: InterfaceState,
    pub mode: Option<XdpMode>,
    /// The reason for the mode or the failure.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InterfaceState {
    Attached,
    /// The interface is down. The filter stays attached, and works again when it comes up.
    Down,
    Missing,
    Detached,
    Failed,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TableStatus {
    pub sources: u64,
    pub max_sources: u64,
    pub probation: u64,
    pub bans: u64,
}

/// A rule that is over its budget of new sources.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FloodRow {
    pub rule: String,
    pub seconds: u64,
}

impl Status {
    pub fn unprotected(&self) -> impl Iterator<Item = &InterfaceStatus> {
        self.interfaces.iter().filter(|it| it.state != InterfaceState::Attached)
    }
}

impl fmt::Display for InterfaceStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = self.mode.map(|mode| format!("{mode} mode"));
        let detail = self.detail.clone().or(mode);
        write!(f, "{}: ", self.name)?;
        match (self.state, detail) {
            (InterfaceState::Attached, Some(how)) => write!(f, "attached in {how}"),
            (InterfaceState::Attached, None) => write!(f, "attached in another network namespace"),
            (InterfaceState::Down, _) => write!(f, "down; protected as soon as it is up"),
            (InterfaceState::Missing, _) => write!(f, "missing; protected as soon as it exists"),
            (InterfaceState::Detached, _) => write!(f, "detached; `reload` attaches again"),
            (InterfaceState::Failed, cause) => write!(f, "failed: {}", cause.unwrap_or_default()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum XdpMode {
    Native,
    Generic,
}

impl fmt::Display for XdpMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::Generic => "generic",
        })
    }
}
