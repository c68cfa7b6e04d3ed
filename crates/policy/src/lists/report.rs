//! What each list added.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::value::printable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ListRole {
    /// With its position in [`Lists::allow`](crate::model::Lists).
    Allow { position: usize },
    /// Likewise.
    Deny { position: usize },
    /// In a rule's `from_files`.
    From { rule: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListReport {
    #[serde(flatten)]
    pub role: ListRole,
    /// `None` for the `sources` of the configuration.
    pub file: Option<PathBuf>,
    #[serde(flatten)]
    pub counts: Counts,
    /// Why the last good copy is in use in place of the file.
    pub fallback: Option<String>,
    /// Why no copy of the file could be kept.
    pub not_copied: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// As written, with repeats, exceptions and what was left out.
    pub entries: usize,
    /// ipset's `nomatch` entries.
    pub exceptions: usize,
    /// Distinct addresses in force.
    pub ipv4_addresses: u64,
    /// Separate ranges in force.
    pub ipv6_ranges: usize,
    /// Entries that were left out, wholly or in part, to keep the host reachable.
    pub left_out: usize,
    /// The first of them, each with its line and the reason.
    pub left_out_details: Vec<String>,
}

impl ListReport {
    pub(super) fn new(role: ListRole, file: Option<&Path>) -> Self {
        let file = file.map(PathBuf::from);
        Self { role, file, counts: Counts::default(), fallback: None, not_copied: None }
    }

    /// The file's path, or the key in the configuration.
    pub fn name(&self) -> String {
        self.file.as_ref().map_or("sources".to_owned(), |file| printable(file.display()))
    }
}

impl fmt::Display for ListReport {
    /// One line, and an indented one for each remark.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Counts { entries, exceptions, ipv4_addresses, ipv6_ranges, left_out, .. } = self.counts;
        let counted = |count: u64, one: &str, many: &str| {
            format!("{count} {}", if count == 1 { one } else { many })
        };
        match &self.role {
            ListRole::Allow { .. } => write!(f, "allow")?,
            ListRole::Deny { .. } => write!(f, "deny")?,
            ListRole::From { rule } => write!(f, "rule {rule} from")?,
        }
        write!(f, " {}: {}", self.name(), counted(entries as u64, "entry", "entries"))?;
        if exceptions > 0 {
            write!(f, ", {exceptions} of them nomatch")?;
        }
        if left_out > 0 {
            write!(f, ", {left_out} left out")?;
        }
        let ipv4 = counted(ipv4_addresses, "IPv4 address", "IPv4 addresses");
        write!(f, "; {ipv4} and {}", counted(ipv6_ranges as u64, "IPv6 range", "IPv6 ranges"))?;
        for detail in &self.counts.left_out_details {
            write!(f, "\n  {detail}")?;
        }
        if let more @ 1.. = left_out.saturating_sub(self.counts.left_out_details.len()) {
            write!(f, "\n  and {more} more left out")?;
        }
        if let Some(cause) = &self.fallback {
            write!(f, "\n  the last good copy is in use: {cause}")?;
        }
        if let Some(cause) = &self.not_copied {
            write!(f, "\n  no copy was kept for the next start: {cause}")?;
        }
        Ok(())
    }
}
