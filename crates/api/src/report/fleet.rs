//! A host's link to its fleet, and the fleet's hosts with their counters.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::Verdicts;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    /// Without a password.
    pub server: String,
    pub prefix: String,
    pub name: String,
    pub connected: bool,
    pub problem: Option<String>,
    /// Bans that came faster than they can be shared, and hold on this host only.
    pub bans_not_shared: u64,
}

/// What a host tells the others every second.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostReport {
    pub name: String,
    pub version: String,
    /// Those that the filter is on.
    pub interfaces: Vec<String>,
    pub dry_run: bool,
    #[serde(flatten)]
    pub counters: Verdicts,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetHost {
    #[serde(flatten)]
    pub report: HostReport,
    pub last_seen_seconds: f64,
    /// If not, its totals are the last known and its rates are zero.
    pub online: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetReport {
    pub fleet: LinkStatus,
    pub hosts: Vec<FleetHost>,
    #[serde(flatten)]
    pub sum: Verdicts,
}

impl FleetHost {
    const SILENT_AFTER: Duration = Duration::from_secs(5);

    pub fn new(mut report: HostReport, age: Duration) -> Self {
        let online = age < Self::SILENT_AFTER;
        if !online {
            let Verdicts { passed, dropped, would_drop, reasons, would_drop_reasons } =
                &mut report.counters;
            let by_reason = reasons.values_mut().chain(would_drop_reasons.values_mut());
            for count in [passed, dropped, would_drop].into_iter().chain(by_reason) {
                (count.packets_per_second, count.bytes_per_second) = (0.0, 0.0);
            }
        }
        Self { report, last_seen_seconds: age.as_secs_f64(), online }
    }
}

impl FleetReport {
    pub fn new(fleet: LinkStatus, mut hosts: Vec<FleetHost>) -> Self {
        hosts.sort_by(|a, b| a.report.name.cmp(&b.report.name));
        let mut sum = Verdicts::default();
        for counters in hosts.iter().map(|host| &host.report.counters) {
            sum.passed += counters.passed;
            sum.dropped += counters.dropped;
            sum.would_drop += counters.would_drop;
            for (sums, counts) in [
                (&mut sum.reasons, &counters.reasons),
                (&mut sum.would_drop_reasons, &counters.would_drop_reasons),
            ] {
                counts.iter().for_each(|(why, it)| *sums.entry(why.clone()).or_default() += *it);
            }
        }
        Self { fleet, hosts, sum }
    }
}

impl fmt::Display for LinkStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, prefix, name, .. } = self;
        match &self.problem {
            Some(problem) => write!(f, "{problem}; its last entries are in force")?,
            None if self.connected => write!(f, "connected to {server} ({prefix}) as {name}")?,
            None => write!(f, "connecting to {server} ({prefix}) as {name}")?,
        }
        match self.bans_not_shared {
            0 => Ok(()),
            count => write!(f, "; {count} bans were over the limits for sharing"),
        }
    }
}
