//! Remembers how many entries each list had, to notice a download that lost most of them.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::Path,
};

use super::ListReport;
use crate::files::Draft;

const FILE: &str = "sizes.json";

/// Sets [`ListReport::shrunk_from`] for each file that has a tenth or less of its earlier entries.
pub fn compare(directory: &Path, reports: &mut [ListReport]) {
    // Without the file there is nothing to compare with, as at the first start.
    let earlier: BTreeMap<String, usize> = (fs::read(directory.join(FILE)).ok())
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default();
    for report in reports {
        let has_shrunk = |&size: &usize| size >= 10 && report.counts.entries <= size / 10;
        report.shrunk_from = earlier.get(&report.name()).copied().filter(has_shrunk);
    }
}

/// A list that shrank keeps its earlier size, so that the warning outlasts the next reload.
pub fn save(directory: &Path, reports: &[ListReport]) -> io::Result<()> {
    let sizes: BTreeMap<_, _> = (reports.iter().filter(|report| report.file.is_some()))
        .map(|report| (report.name(), report.shrunk_from.unwrap_or(report.counts.entries)))
        .collect();
    let draft = Draft::of(&directory.join(FILE))?;
    draft.file().write_all(&serde_json::to_vec(&sizes)?)?;
    draft.commit()
}
