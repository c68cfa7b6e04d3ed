//! Tables whose header names the column of addresses.

use anyhow::{Result, bail, ensure};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::{entry, line::Line, read::MAX_LINE};
use crate::model::AddressRange;

pub const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
const MAX_COLUMNS: usize = 1024;

pub struct Table {
    separator: char,
    rows: Box<Rows>,
    header: Vec<String>,
    /// Those whose names suggest addresses.
    columns: Vec<usize>,
    /// A column that may hold the prefix length of the address in another.
    length: Option<usize>,
}

impl Table {
    /// `None` unless `line` is a header.
    pub fn new(line: &str) -> Option<Self> {
        let separator = line.chars().find(|c| SEPARATORS.contains(c)).unwrap_or(',');
        let mut rows = Box::new(Rows::new(separator));
        let header: Vec<_> = rows.feed(line).ok()??.into_iter().map(str::to_lowercase).collect();
        let columns: Vec<_> = (0..header.len()).filter(|&i| names_addresses(&header[i])).collect();
        let length = (header.iter())
            .rposition(|name| ["mask", "prefix", "cidr"].iter().any(|word| name.contains(word)));
        let is_header = !columns.is_empty() && !header.iter().any(|n| entry::looks_like_one(n));
        is_header.then_some(Self { separator, rows, header, columns, length })
    }

    /// Whether a quoted field goes on in the next line.
    pub fn is_within_row(&self) -> bool {
        self.rows.filled != (0, 0)
    }

    /// Whether `line` starts with an empty field, though a semicolon also starts comments.
    pub fn starts_row(&self, line: &str) -> bool {
        line.starts_with(self.separator) && line.split(self.separator).any(is_entry_field)
    }

    pub fn parse(&mut self, line: &str) -> Result<Line<'static>> {
        let Some(row) = self.rows.feed(line)? else { return Ok(Line::Blank) };
        match entry_in(&row, &self.columns, self.length) {
            // Joined files repeat their header.
            Err(_)
                if row.iter().map(|name| name.to_lowercase()).eq(self.header.iter().cloned()) =>
            {
                Ok(Line::Header)
            }
            range => range.map(Line::Entry),
        }
    }
}

fn is_entry_field(field: &str) -> bool {
    entry::parse(field.trim().trim_matches('"')).is_ok()
}

fn entry_in(row: &[&str], columns: &[usize], length: Option<usize>) -> Result<AddressRange> {
    let field = |column: usize| Some(row.get(column)?.split('#').next()?.trim_end());
    let candidates = || columns.iter().filter_map(|&column| field(column));
    let mut entries = candidates().filter(|field| entry::looks_like_one(field));
    let Some(text) = entries.next().or_else(|| candidates().find(|field| !field.is_empty())) else {
        bail!("this row has no address; fill it in or remove the row");
    };
    ensure!(entries.next().is_none(), "this row has two addresses; keep one such column");
    let length = length.and_then(field).unwrap_or_default().trim_start_matches('/');
    let numeric = length.starts_with(|c: char| c.is_ascii_digit());
    match numeric && length != text && !text.contains('/') {
        true => entry::parse(&format!("{text}/{length}")),
        false => entry::parse(text),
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

/// Puts lines together into rows.
struct Rows {
    reader: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// How much of `text` and of `ends` the unfinished row takes.
    filled: (usize, usize),
}

impl Rows {
    fn new(separator: char) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator as u8).build();
        Self { reader, text: vec![0; MAX_LINE], ends: vec![0; MAX_COLUMNS], filled: (0, 0) }
    }

    /// The fields of the row that `line` completes.
    fn feed(&mut self, line: &str) -> Result<Option<Vec<&str>>> {
        // An empty input would mean the end of the file.
        for input in [line, "\n"].into_iter().filter(|input| !input.is_empty()) {
            let (text, ends) = (&mut self.text[self.filled.0..], &mut self.ends[self.filled.1..]);
            let (result, _, bytes, fields) = self.reader.read_record(input.as_bytes(), text, ends);
            self.filled = (self.filled.0 + bytes, self.filled.1 + fields);
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::Record => return self.finish().map(Some),
                _ => bail!("the row is too long; is a closing quote missing above?"),
            }
        }
        Ok(None)
    }

    fn finish(&mut self) -> Result<Vec<&str>> {
        let (bytes, fields) = std::mem::take(&mut self.filled);
        let (text, mut start) = (str::from_utf8(&self.text[..bytes])?, 0);
        let field = |&end: &usize| {
            text[std::mem::replace(&mut start, end)..end].trim().trim_matches('"').trim()
        };
        Ok(self.ends[..fields].iter().map(field).collect())
    }
}
