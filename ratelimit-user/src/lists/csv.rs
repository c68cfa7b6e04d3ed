//! Tables whose header names the column of addresses.

use anyhow::{Result, bail, ensure};

use super::entry;
use crate::policy::AddressRange;

pub const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

#[derive(PartialEq)]
pub struct Header {
    separator: char,
    /// Those whose names suggest addresses.
    columns: Vec<usize>,
    /// A column that may hold the prefix length of the address in another.
    length: Option<usize>,
}

impl Header {
    pub fn parse(line: &str) -> Option<Self> {
        let separator = line.chars().find(|c| SEPARATORS.contains(c)).unwrap_or(',');
        let names: Vec<_> = fields(line, separator).map(str::to_lowercase).collect();
        if names.iter().any(|name| entry::looks_like_one(name)) {
            return None;
        }
        let columns: Vec<_> = (0..names.len()).filter(|&i| names_addresses(&names[i])).collect();
        let length = (names.iter())
            .rposition(|name| ["mask", "prefix", "cidr"].iter().any(|word| name.contains(word)));
        (!columns.is_empty()).then_some(Self { separator, columns, length })
    }

    /// Whether `line` is a row whose first field is empty, though it starts like a comment.
    pub fn is_row(&self, line: &str) -> bool {
        line.starts_with(self.separator) && self.entry(line).is_ok()
    }

    pub fn entry(&self, line: &str) -> Result<AddressRange> {
        let row: Vec<_> = fields(line, self.separator).map(without_comment).collect();
        let candidates = || self.columns.iter().filter_map(|&column| row.get(column).copied());
        let mut entries = candidates().filter(|field| entry::looks_like_one(field));
        let Some(text) = entries.next().or(candidates().find(|field| !field.is_empty())) else {
            bail!("this row has no address; fill it in or remove the row");
        };
        ensure!(entries.next().is_none(), "this row has two addresses; keep one such column");
        let length = self.length.and_then(|column| row.get(column)).copied().unwrap_or_default();
        let length = length.trim_start_matches('/');
        let numeric = length.starts_with(|c: char| c.is_ascii_digit());
        match numeric && length != text && !text.contains('/') {
            true => entry::parse(&format!("{text}/{length}")),
            false => entry::parse(text),
        }
    }
}

fn names_addresses(name: &str) -> bool {
    // A sentence, as in an error page, is no column's name.
    let words: Vec<_> = name.split([' ', '_', '-', '.']).collect();
    let short = words.len() <= 3 && words.concat().chars().all(char::is_alphanumeric);
    let starts = ["ip", "addr", "cidr", "network", "netblock", "prefix", "subnet", "range"];
    let fits = |word: &&str| word.ends_with("ip") || starts.iter().any(|s| word.starts_with(s));
    short
        && (words.iter().any(fits) || name.contains("address") || matches!(name, "source" | "host"))
}

fn without_comment(field: &str) -> &str {
    field.split('#').next().unwrap_or_default().trim()
}

fn fields(line: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let ends_field = move |c| {
        quoted ^= c == '"';
        c == separator && !quoted
    };
    line.split(ends_field).map(|field| field.trim().trim_matches('"').trim())
}
