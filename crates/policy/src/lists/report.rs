//! What each list added, and what is wrong with it.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::value::printable;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ListRole {
    /// With its position in [`Lists::allow`](crate::model::Lists).
    Allow { position: usize },
    /// With its position in [`Lists::deny`](crate::model::Lists).
    Deny { position: usize },
    /// The sources that a rule matches.
    From { rule: String },
    /// A database of `geo_files`.
    Geo,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListReport {
    #[serde(flatten)]
    pub role: ListRole,
    /// `None` for `sources`, `countries` and `asns`.
    pub file: Option<PathBuf>,
    /// In words: the `where` of a file, or the countries and AS numbers.
    pub selection: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub state: FileState,
    /// How many entries the file had before it lost nine tenths of them.
    pub shrunk_from: Option<usize>,
    /// Countries and AS numbers for which no database has a network.
    #[serde(default)]
    pub unmatched: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState {
    /// Why the last good copy is in use in place of the file.
    pub fallback: Option<String>,
    /// Why no copy of the file could be kept.
    pub not_copied: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// All that were selected, with repeats, exceptions and those left out.
    pub entries: usize,
    /// Entries that take addresses out of the list, as ipset's `nomatch` does.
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
    pub(super) fn new(role: ListRole) -> Self {
        Self {
            role,
            file: None,
            selection: None,
            counts: Counts::default(),
            state: FileState::default(),
            shrunk_from: None,
            unmatched: Vec::new(),
        }
    }

    /// Whether this is the `sources` of `[allow]` or `[deny]`.
    pub fn is_inline(&self) -> bool {
        self.file.is_none() && self.selection.is_none()
    }

    pub fn name(&self) -> String {
        match (&self.file, &self.selection) {
            (Some(file), Some(selection)) => format!("{} ({selection})", printable(file.display())),
            (Some(file), None) => printable(file.display()),
            (None, Some(selection)) => selection.clone(),
            (None, None) => "sources".to_owned(),
        }
    }

    pub fn fallback_warning(&self) -> Option<String> {
        let why = self.state.fallback.as_ref()?;
        Some(format!("the last good copy of {} is in use: {why}", self.name()))
    }

    /// What the operator has to mend. `status` shows these until then.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let (name, entries) = (self.name(), self.counts.entries);
        let unmatched = (!self.unmatched.is_empty()).then(|| self.unmatched.join(", "));
        [
            self.fallback_warning(),
            self.state.not_copied.as_ref().map(|why| format!("no copy was kept of {name}: {why}")),
            self.shrunk_from.map(|earlier| {
                format!(
                    "{name} shrank from {earlier} entries to {entries}; download it again, or if \
                     that is right, run `reload --accept-shrunk`"
                )
            }),
            unmatched.map(|codes| format!("geo_files have no network of {codes}")),
        ]
        .into_iter()
        .flatten()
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
            ListRole::Geo => write!(f, "geo")?,
        }
        write!(f, " {}: {}", self.name(), counted(entries as u64, "entry", "entries"))?;
        if exceptions > 0 {
            write!(
                f,
                ", {}",
                counted(exceptions as u64, "of them an exception", "of them exceptions")
            )?;
        }
        if left_out > 0 {
            write!(f, ", {left_out} left out")?;
        }
        if self.role != ListRole::Geo {
            let ipv4 = counted(ipv4_addresses, "IPv4 address", "IPv4 addresses");
            write!(f, "; {ipv4} and {}", counted(ipv6_ranges as u64, "IPv6 range", "IPv6 ranges"))?;
        }
        for detail in &self.counts.left_out_details {
            write!(f, "\n  {detail}")?;
        }
        if let more @ 1.. = left_out.saturating_sub(self.counts.left_out_details.len()) {
            write!(f, "\n  and {more} more left out")?;
        }
        self.warnings().try_for_each(|warning| write!(f, "\n  {warning}"))
    }
}
