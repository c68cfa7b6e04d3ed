//! Tables: CSV, TSV and the like.

use anyhow::{Result, bail};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::{
    MAX_LINE, entry,
    row::{self, Column},
    words,
};
use crate::{
    config::{Key, Selection},
    lists::collect::Mark,
    model::AddressRange,
    value::quoted,
};

pub const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
pub const MAX_COLUMNS: usize = 1024;

/// A table with a header.
pub struct Table {
    splitter: Box<Splitter>,
    header: Vec<String>,
    columns: Vec<Column>,
}

pub enum Row {
    /// A quoted cell goes on in the next line.
    Unfinished,
    /// The header again, or a total.
    Skipped,
    /// A sentence such as "Generated on Monday", which may only stand below the last entry.
    Footer,
    Entries {
        ranges: Vec<AddressRange>,
        mark: Mark,
        doubt: Option<&'static str>,
        selected: bool,
    },
}

impl Table {
    /// `None` unless `line` can be a header.
    pub fn new(line: &str) -> Option<Self> {
        let mut splitter = Box::new(Splitter::new(separator(line).unwrap_or(',')));
        let header: Vec<_> = splitter.feed(line).ok()??.into_iter().map(str::to_owned).collect();
        let columns = header.iter().map(|name| Column::named(name)).collect();
        let table = Self { splitter, header, columns };
        let is_word = |name: &&String| name.starts_with(char::is_alphabetic);
        let is_number = |name: &String| name.parse::<f64>().is_ok();
        let has_names =
            table.header.iter().filter(is_word).count() > 1 && !table.header.iter().any(is_number);
        (table.names_addresses() || has_names).then_some(table)
    }

    pub fn names_addresses(&self) -> bool {
        self.columns.iter().any(|column| column.address)
    }

    pub fn is_within_row(&self) -> bool {
        self.splitter.is_within_row()
    }

    /// Whether a line with nothing but an entry means the same as in a plain list.
    pub fn takes_plain_lines(&self) -> bool {
        !self.is_within_row()
            && !matches!(self.columns[..], [Column { mark: Mark::Access(_), .. }, ..])
    }

    /// Whether `line` is a row with an empty first cell, though a semicolon also starts comments.
    pub fn starts_row(&self, line: &str) -> bool {
        let separator = self.splitter.separator;
        let is_entry = |cell: &str| entry::parse(cell.trim().trim_matches('"')).is_ok();
        line.starts_with(separator) && line.split(separator).any(is_entry)
    }

    /// Whether `line` has the header's number of cells, and an entry where the header names one.
    pub fn fits(&self, line: &str) -> bool {
        let cells = || line.split(self.splitter.separator).map(|it| it.trim().trim_matches('"'));
        cells().count() == self.columns.len()
            && cells()
                .zip(&self.columns)
                .any(|(it, column)| column.address && entry::parse(it).is_ok())
    }

    pub fn has_separator(&self, line: &str) -> bool {
        line.contains(self.splitter.separator)
    }

    pub fn parse(&mut self, line: &str, selection: &Selection) -> Result<Row> {
        let Some(cells) = self.splitter.feed(line)? else { return Ok(Row::Unfinished) };
        // In a log of packets, `len` is no prefix length.
        let may_be_size = self.header.iter().any(|name| name.eq_ignore_ascii_case("len"));
        let with_length = |address: &str, length: &str| match may_be_size {
            true => row::network_or_host(address, length),
            false => entry::parse(&format!("{address}/{length}")),
        };
        let mut ranges = row::named(&self.columns, &cells, with_length)?;
        let (mut mark, mut doubt) = (row::named_mark(&self.columns, &cells), None);
        if ranges.is_empty() && !self.columns.iter().any(|column| column.address) {
            let is_note = |at: usize| self.columns.get(at).is_some_and(|column| column.note);
            let kept =
                cells.iter().enumerate().map(|(at, cell)| if is_note(at) { "" } else { cell });
            if let Some(guess) = row::unnamed(&kept.collect::<Vec<_>>())? {
                (ranges, mark, doubt) = (vec![guess.range], mark.or(guess.mark), guess.doubt);
            }
        }
        if ranges.is_empty() {
            return without_entry(&self.header, &self.columns, &cells);
        }
        let selected = select(selection, &self.header, &cells)?;
        Ok(Row::Entries { ranges, mark, doubt, selected })
    }
}

fn without_entry(header: &[String], columns: &[Column], cells: &[&str]) -> Result<Row> {
    let filled: Vec<_> = cells.iter().filter(|cell| !cell.is_empty()).collect();
    let totals = ["total", "totals", "subtotal", "sum", "summe", "gesamt", "count", "average"];
    let is_label = |cell: &&str| words::split(cell).iter().any(|it| words::is_any(it, &totals));
    // A host name or a damaged address has a dot.
    let is_total = cells.iter().any(is_label)
        && row::named_text(columns, cells).is_none_or(|text| !text.contains('.'));
    let has_address = cells.iter().any(|cell| entry::find(cell).is_some());
    // Joined files repeat their header.
    let is_header = cells.len() == header.len()
        && cells.iter().zip(header).all(|(cell, name)| cell.eq_ignore_ascii_case(name));
    if is_header || !has_address && is_total {
        return Ok(Row::Skipped);
    }
    if !has_address && matches!(filled[..], [only] if only.contains(' ')) {
        return Ok(Row::Footer);
    }
    match row::named_text(columns, cells).map(entry::parse) {
        Some(Err(cause)) => Err(cause),
        _ => bail!("this row has no address; fill it in or remove the row"),
    }
}

/// Whether `selection` takes the row `cells`. A table without a header has an empty one.
pub fn select(selection: &Selection, header: &[String], cells: &[&str]) -> Result<bool> {
    let mut selected = true;
    for condition in selection.conditions() {
        let named = |name: &str| header.iter().position(|it| it.eq_ignore_ascii_case(name));
        let column = match &condition.key {
            Key::Number(number) => number.get() - 1,
            Key::Name(name) => match named(name) {
                Some(column) => column,
                None if header.is_empty() => bail!(
                    "`where` names the column {}, but the file has no header; give the column's \
                     number, from 1",
                    quoted(name)
                ),
                None => bail!(
                    "`where` names the column {}, but the header is {}",
                    quoted(name),
                    quoted(&header.join(","))
                ),
            },
            Key::Under => {
                bail!("`under` needs a JSON file; select the rows of a table with `where`")
            }
        };
        selected &= cells.get(column).is_some_and(|cell| condition.accepts(cell));
    }
    Ok(selected)
}

/// The first separator outside quotes.
fn separator(line: &str) -> Option<char> {
    line.split('"').step_by(2).flat_map(str::chars).find(|c| SEPARATORS.contains(c))
}

/// Splits the lines of a file without a header, each by its own separator or else at spaces.
#[derive(Default)]
pub struct LineSplitter(Vec<Splitter>);

impl LineSplitter {
    pub fn cells<'a>(&'a mut self, line: &'a str) -> Result<Vec<&'a str>> {
        let Some(separator) = separator(line) else {
            return Ok(line.split_whitespace().map(|cell| cell.trim_matches('"')).collect());
        };
        let at = self.0.iter().position(|it| it.separator == separator).unwrap_or_else(|| {
            self.0.push(Splitter::new(separator));
            self.0.len() - 1
        });
        match self.0[at].feed(line)? {
            Some(cells) => Ok(cells),
            None => bail!("the line ends within quotes; close them"),
        }
    }
}

pub fn has_separator(line: &str) -> bool {
    separator(line).is_some()
}

/// Turns lines into rows of cells.
struct Splitter {
    separator: char,
    reader: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    /// How much of `text` and of `ends` the unfinished row takes.
    filled: (usize, usize),
}

impl Splitter {
    fn new(separator: char) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator as u8).build();
        let (text, ends) = (vec![0; MAX_LINE], vec![0; MAX_COLUMNS]);
        Self { separator, reader, text, ends, filled: (0, 0) }
    }

    fn is_within_row(&self) -> bool {
        self.filled != (0, 0)
    }

    /// The cells of the row that `line` completes.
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
        let cell = |&end: &usize| {
            text[std::mem::replace(&mut start, end)..end].trim().trim_matches('"').trim()
        };
        Ok(self.ends[..fields].iter().map(cell).collect())
    }
}
