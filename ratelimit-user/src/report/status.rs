//! Whether the host is protected.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{LinkStatus, text};
use crate::host::XdpMode;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub instance: String,
    /// `None` if none answers.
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
    /// Whether the policy, dry run aside, has anything that drops packets.
    pub restricts: bool,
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
    /// The filter is on it, and works again when it comes up.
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

    /// The interfaces that the filter is, or is not, at work on.
    fn names(&self, attached: bool) -> String {
        let chosen = |it: &&InterfaceStatus| (it.state == InterfaceState::Attached) == attached;
        let names: Vec<_> = self.interfaces.iter().filter(chosen).map(|it| &*it.name).collect();
        names.join(", ")
    }

    pub fn summary(&self) -> String {
        let (on, off) = (self.names(true), self.names(false));
        match &self.daemon {
            _ if on.is_empty() => "Nothing is enforced: the filter is on no interface.".to_owned(),
            None => format!("The filter is still on {on} and goes on enforcing its last policy."),
            Some(daemon) if daemon.dry_run => {
                "Nothing is enforced: this is a dry run, which only counts.".to_owned()
            }
            Some(daemon) if !daemon.restricts => {
                "Nothing is enforced: no limit, drop rule or deny entry is in force.".to_owned()
            }
            Some(_) if off.is_empty() => format!("Enforcing on {on}."),
            Some(_) => format!("Enforcing on {on}, but not on {off}."),
        }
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

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![format!("instance\t{}", self.instance)];
        if let Some(DaemonStatus { pid, version, uptime_seconds, config, .. }) = &self.daemon {
            let uptime = text::seconds(*uptime_seconds);
            lines.push(format!("daemon\trunning for {uptime}, pid {pid}, version {version}"));
            lines.extend(config.iter().map(|path| format!("config\t{}", path.display())));
        } else {
            lines.push("daemon\tnone answers".to_owned());
        }
        lines.extend(self.interfaces.iter().map(|interface| format!("interface\t{interface}")));
        if let Some(TableStatus { sources, max_sources, probation, bans }) = self.table {
            lines.push(format!(
                "table\t{sources} of {max_sources} sources, {probation} on probation, {bans} banned"
            ));
        }
        lines.extend(self.floods.iter().map(|FloodRow { rule, seconds }| {
            let time = text::seconds(*seconds);
            format!("flood\trule {rule} has been over its budget of new sources for {time}")
        }));
        lines.extend(self.fleet.iter().map(|link| format!("fleet\t{link}")));
        lines.extend(self.warnings.iter().map(|warning| format!("warning\t{warning}")));
        write!(f, "{}\n{}", self.summary(), text::table(lines))
    }
}
