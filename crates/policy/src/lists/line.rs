//! Tells the shape of a line, and finds its entry.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{
    csv::{SEPARATORS, Table},
    entry::{self, DASHES},
};
use crate::{
    model::AddressRange,
    value::{Source, quoted},
};

pub enum Line<'a> {
    /// Also the start of a row that goes on in the next line.
    Blank,
    /// A comment, or data about the list.
    Remark,
    Header,
    Entry(AddressRange),
    /// An `add` of `ipset save`.
    Member {
        set: &'a str,
        range: AddressRange,
        nomatch: bool,
    },
}

#[derive(Default)]
pub struct Parser {
    table: Option<Table>,
    has_entries: bool,
}

impl Parser {
    pub fn is_within_row(&self) -> bool {
        self.table.as_ref().is_some_and(Table::is_within_row)
    }

    pub fn parse<'a>(&mut self, line: &'a str) -> Result<Line<'a>> {
        if let Some(table) = self.table.as_mut().filter(|table| table.is_within_row()) {
            return table.parse(line);
        }
        // Joined files have byte order marks inside, and pasted text zero-width spaces.
        let is_space = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
        // In a table, a leading tab ends an empty field.
        let line = line.trim_start_matches(|c| is_space(c) && (c != '\t' || self.table.is_none()));
        let line = line.trim_end_matches(is_space);
        let parsed = match Source::parse_net(line) {
            Some(net) => Line::Entry(Source::checked(net)?.into()),
            None => self.parse_other(line)?,
        };
        self.has_entries |= matches!(parsed, Line::Entry(_) | Line::Member { .. });
        Ok(parsed)
    }

    fn parse_other<'a>(&mut self, line: &'a str) -> Result<Line<'a>> {
        if line.chars().all(|c| SEPARATORS.contains(&c) || c == '"' || c == ' ') {
            return Ok(Line::Blank);
        }
        let is_row = self.table.as_ref().is_some_and(|table| table.starts_row(line));
        if is_comment(line) && !is_row || line.starts_with("sep=") {
            return Ok(Line::Remark);
        }
        if let Some(table) = &mut self.table {
            return table.parse(line);
        }
        ensure!(!line.starts_with('<'), "this is a web page, not a list; download it again");
        ensure!(
            !matches!(line, "[" | "{") && !line.starts_with("[{") && !line.starts_with("[\""),
            "this is one JSON document; make it one entry a line, as `jq -c '.[]'` does"
        );
        if line.starts_with("{\"") || line.starts_with("{ ") {
            return json(line);
        }
        if let Some(parsed) = ipset(line) {
            return parsed;
        }
        let range = match named_range(line) {
            // A name may start with an address, and a comment may end in a range.
            Some(range) if !line.contains(['#', ';']) => entry::parse(range),
            Some(range) => annotated(line).or_else(|_| entry::parse(range)),
            None => annotated(line),
        };
        if range.is_err() && !self.has_entries {
            self.table = Table::new(line);
        }
        if self.table.is_some() { Ok(Line::Header) } else { range.map(Line::Entry) }
    }
}

fn is_comment(line: &str) -> bool {
    let text = line.trim_start();
    text.starts_with(['#', ';']) || text.starts_with("//")
}

/// An entry followed by notes, further fields or a comment.
fn annotated(line: &str) -> Result<AddressRange> {
    let is_break = |c: char| c.is_whitespace() || SEPARATORS.contains(&c) || "#\"'".contains(c);
    let word_end = |from: usize| line[from..].find(is_break).map_or(line.len(), |end| from + end);
    let start = line.len() - line.trim_start_matches(['"', '\'']).len();
    let mut end = word_end(start);
    // A range may have spaces around its dash.
    let after_dash = line[..end].ends_with(DASHES) || line[end..].trim_start().starts_with(DASHES);
    let next = line.len() - line[end..].trim_start_matches([' ', '\t', '-', '–']).len();
    let next_word = &line[next..word_end(next)];
    let numeric = !next_word.is_empty() && next_word.chars().all(|c| matches!(c, '0'..='9' | '.'));
    if after_dash && (numeric || entry::looks_like_one(next_word)) {
        end = word_end(next);
    }
    let range = entry::parse(&line[start..end])?;

    // A semicolon starts a comment after a space, and otherwise the next field.
    let rest = &line[end..];
    let comment = ["#", "//", " ;", "\t;"].iter().filter_map(|mark| rest.find(mark)).min();
    for word in rest[..comment.unwrap_or(rest.len())].split(is_break) {
        ensure!(
            !entry::looks_like_one(word) && !word.starts_with('/'),
            "{} follows the entry; write one entry a line, a network as ADDRESS/LENGTH, a range \
             as FIRST-LAST and notes after a #",
            quoted(word)
        );
    }
    Ok(range)
}

/// The range of PeerGuardian's `name:first-last`.
fn named_range(line: &str) -> Option<&str> {
    let range = line.rsplit_once(':')?.1.trim();
    let is_range = range.contains('-') && entry::looks_like_one(range);
    // The IPv4 end of an IPv6 address is not a range with a name.
    (is_range && !line.starts_with("::")).then_some(range)
}

fn ipset(line: &str) -> Option<Result<Line<'_>>> {
    let mut words = line.split_whitespace().filter(|word| *word != "-exist");
    let (command, set) = (words.next()?, words.next()?);
    match command {
        "create" if words.next()?.contains(':') => Some(Ok(Line::Remark)),
        "flush" if words.next().is_none() => Some(Ok(Line::Remark)),
        "add" => {
            let range = entry::parse(words.next()?);
            let mut unquoted = line.split('"').step_by(2).flat_map(str::split_whitespace).skip(3);
            let nomatch = unquoted.any(|word| word == "nomatch");
            Some(range.map(|range| Line::Member { set, range, nomatch }))
        }
        _ => None,
    }
}

fn json(line: &str) -> Result<Line<'static>> {
    #[derive(Deserialize)]
    struct Record<'a> {
        #[serde(borrow, alias = "ip", alias = "ipAddress", alias = "network", alias = "prefix")]
        cidr: Option<Cow<'a, str>>,
        r#type: Option<serde_json::Value>,
    }

    let record: Record =
        serde_json::from_str(line).context("this is not one JSON object with one entry")?;
    match (record.cidr, record.r#type) {
        (Some(text), _) => entry::parse(text.trim()).map(Line::Entry),
        (None, Some(kind)) if kind == "metadata" => Ok(Line::Remark),
        _ => bail!("{} has no \"cidr\" or \"ip\"; is it an error message?", quoted(line)),
    }
}
