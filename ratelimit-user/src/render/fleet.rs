//! What `status --fleet` and `stats --fleet` print.

use std::fmt;

use ratelimit_api::report::{Count, FleetHost, FleetReport, HostReport, Verdicts};
use ratelimit_policy::value::printable;

use super::{Render, text};

fn state(host: &FleetHost) -> String {
    match (&host.report, host.report.interfaces.join(", ")) {
        _ if !host.online => "silent".to_owned(),
        (_, on) if on.is_empty() => "not attached".to_owned(),
        (HostReport { dry_run: true, .. }, on) => format!("dry run on {on}"),
        (_, on) => format!("on {on}"),
    }
}

impl Render for FleetReport {
    fn render(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cell = |count: Count| {
            let rate = text::quantity(count.packets_per_second, "pps");
            format!("{} ({rate})", text::count(count.packets))
        };
        let cells = |it: &Verdicts| [it.passed, it.dropped, it.would_drop].map(cell).join("\t");
        let mut lines = vec!["HOST\tLAST SEEN\tFILTER\tPASSED\tDROPPED\tWOULD DROP".to_owned()];
        lines.extend(self.hosts.iter().map(|host| {
            let [name, state] = [&host.report.name, &state(host)].map(printable);
            let age = text::seconds(host.last_seen_seconds as u64);
            format!("{name}\t{age} ago\t{state}\t{}", cells(&host.report.counters))
        }));
        let online = self.hosts.iter().filter(|host| host.online).count();
        lines.push(format!("sum\t\t{online} of {} online\t{}", self.hosts.len(), cells(&self.sum)));
        write!(f, "Fleet: {}\n{}", self.fleet, text::table(lines))
    }
}
