//! What `status` prints.

use std::fmt;

use ratelimit_api::report::{
    DaemonStatus, FloodRow, InterfaceState, InterfaceStatus, Status, TableStatus,
};
use ratelimit_policy::value::printable;

use super::{Render, text};

/// The names of the interfaces that are protected, or of those that are not.
fn names(status: &Status, attached: bool) -> String {
    let chosen = |it: &&InterfaceStatus| (it.state == InterfaceState::Attached) == attached;
    let names: Vec<_> = status.interfaces.iter().filter(chosen).map(|it| &*it.name).collect();
    names.join(", ")
}

pub fn summary(status: &Status) -> String {
    let (on, off) = (names(status, true), names(status, false));
    match &status.daemon {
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

impl Render for Status {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![format!("instance\t{}", self.instance)];
        if let Some(DaemonStatus { pid, version, uptime_seconds, config, .. }) = &self.daemon {
            let uptime = text::seconds(*uptime_seconds);
            lines.push(format!("daemon\trunning for {uptime}, pid {pid}, version {version}"));
            lines
                .extend(config.iter().map(|path| format!("config\t{}", printable(path.display()))));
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
        write!(f, "{}\n{}", summary(self), text::table(lines))
    }
}
