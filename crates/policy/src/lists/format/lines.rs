//! Tells the format of each line, and passes its entries on.

use std::mem;

use anyhow::{Error, Result, anyhow, bail, ensure};

use super::{
    MAX_LINE, Sink,
    entry::{self, DASHES},
    row,
    script::{Script, Statement},
    table::{self, LineSplitter, Row, SEPARATORS, Table},
    words,
};
use crate::{
    config::Key,
    lists::collect::Mark,
    model::{Access, AddressRange},
    value::{Source, quoted},
};

/// Lines without an address: before the first entry, and then for each entry.
const MAX_PREAMBLE: usize = 1000;
const MAX_OTHER_LINES: usize = 20;

#[derive(Default)]
pub struct Lines {
    /// It is only a candidate until a row fits it.
    table: Option<Table>,
    header_line: usize,
    splitter: LineSplitter,
    script: Script,
    /// The set of the last `add` line, and what its name says.
    ipset: (String, Mark),
    /// The start of a command whose line ended in a backslash.
    continued: String,
    /// Entries that stood on a line or in a row of their own.
    rows: usize,
    /// Entries of [`Script`].
    statements: usize,
    other_lines: usize,
    /// A line without an address. That is an error, except above a header or in a script.
    stray: Option<Fault>,
    /// A line without an address has a word that may be a damaged one, or a host name.
    has_near_miss: bool,
    /// A command that lacks its address. That is an error if the file is a script.
    malformed: Option<Fault>,
    /// The first row that may have been misread, and how many there are.
    doubts: Option<(Fault, usize)>,
    /// The first command of an unknown kind, the words before its address, and how many follow it.
    unknown: Option<(Fault, String, usize)>,
}

/// An error that may turn out to be none.
struct Fault {
    line: usize,
    cause: Error,
}

impl Fault {
    fn raise<T>(self, sink: &mut Sink) -> Result<T> {
        sink.line = self.line;
        Err(self.cause)
    }
}

impl Lines {
    pub fn is_within_braces(&self) -> bool {
        self.script.is_within_braces()
    }

    /// Whether a brace or bracket at the start of the next line would begin a JSON document.
    pub fn expects_json(&self) -> bool {
        self.table.is_none() && self.stray.is_none() && !self.is_within_braces()
    }

    /// The short way for most lines of most lists: an address, and perhaps a number or a comment.
    /// Returns false if `line` needs [`Self::take`].
    pub fn take_simple(&mut self, line: &[u8], sink: &mut Sink) -> Result<bool> {
        let mut end = 0;
        while end < line.len() && line[end] > b',' {
            end += 1;
        }
        let is_simple = match (&line[end..], &self.table) {
            ([b'\n'] | [b'\r', b'\n'], table) => {
                table.as_ref().is_none_or(Table::takes_plain_lines)
            }
            (rest, None) => is_number_or_comment(rest),
            _ => false,
        };
        let is_among_rows = self.rows > 0 && self.stray.is_none() && !self.is_within_braces();
        if is_simple
            && is_among_rows
            && sink.selection.is_empty()
            && let Some(net) = str::from_utf8(&line[..end]).ok().and_then(Source::parse_net)
        {
            self.rows += 1;
            sink.add(Source::checked(net)?.into(), Mark::None, true)?;
            return Ok(true);
        }
        Ok(false)
    }

    pub fn take(&mut self, line: &str, sink: &mut Sink) -> Result<()> {
        if self.table.as_ref().is_some_and(Table::is_within_row) {
            return self.take_row(line, sink);
        }
        // In a table, a leading tab ends an empty cell.
        let line = line.trim_start_matches(|c| is_space(c) && (c != '\t' || self.table.is_none()));
        let line = line.trim_end_matches(is_space);
        if line.chars().all(|c| SEPARATORS.contains(&c) || c == '"' || c == ' ') {
            return Ok(());
        }
        let is_row = self.table.as_ref().is_some_and(|table| table.starts_row(line));
        if is_comment(line) && !is_row || line.starts_with("sep=") {
            sink.has_remark = true;
            return Ok(());
        }
        if let Some(table) = self.table.as_ref().filter(|_| self.rows > 0) {
            // A plain list may be joined to a table.
            let may_be_plain = table.takes_plain_lines() && sink.selection.is_empty();
            if let Some(net) = Source::parse_net(line).filter(|_| may_be_plain) {
                return self.add_plain(Source::checked(net)?.into(), Mark::None, line, sink);
            }
            return self.take_row(line, sink);
        }
        let is_within_command = self.is_within_braces() || !self.continued.is_empty();
        if !is_within_command && self.table.as_ref().is_some_and(|table| table.fits(line)) {
            return self.take_row(line, sink);
        }
        self.take_outside_table(line, sink)
    }

    fn take_outside_table(&mut self, line: &str, sink: &mut Sink) -> Result<()> {
        let text = line.trim_start();
        if let Some(start) = text.strip_suffix('\\').filter(|_| self.may_continue(text)) {
            self.continued.push_str(start);
            ensure!(self.continued.len() < MAX_LINE, "the command is longer than 64 KiB");
            return Ok(());
        }
        if !self.continued.is_empty() {
            let whole = mem::take(&mut self.continued) + text;
            return self.take_statement(&whole, sink);
        }
        if self.is_within_braces() {
            return self.take_statement(text, sink);
        }
        let is_apache =
            ["<Require", "</Require", "<Limit", "</Limit"].iter().any(|t| text.starts_with(t));
        ensure!(
            !text.starts_with('<') || is_apache,
            "this is a web page, not a list; download it again"
        );
        if self.take_first_row(line, sink)? {
            return Ok(());
        }
        if let Some(command) = ipset(text) {
            return self.take_ipset(command?, sink);
        }
        if let Some(range) = named_range(text) {
            return self.add_plain(entry::parse(range)?, Mark::None, text, sink);
        }
        if entry::looks_like_one(first_word(text)) {
            let (range, notes) = leading_entry(text)?;
            let is_second = |word: &&str| entry::looks_like_one(word) || word.starts_with('/');
            let Some(second) = notes.split(is_break).find(is_second) else {
                return self.add_plain(range, notes_mark(notes), text, sink);
            };
            let is_table =
                !second.starts_with('/') && self.take_unnamed_row(without_comment(text), sink)?;
            ensure!(
                is_table,
                "{} follows the entry; write one entry a line, a network as ADDRESS/LENGTH, a \
                 range as FIRST-LAST and notes after a #",
                quoted(second)
            );
            return Ok(());
        }
        let code = without_comment(text);
        if table::has_separator(code) && !has_brace(code) && self.take_unnamed_row(code, sink)? {
            return Ok(());
        }
        self.take_statement(text, sink)
    }

    /// Only a command goes on in the next line: a note or a comment may end in a backslash too.
    fn may_continue(&self, line: &str) -> bool {
        let is_row = self.continued.is_empty()
            && !self.is_within_braces()
            && entry::looks_like_one(first_word(line));
        self.rows == 0 && !is_row && without_comment(line) == line
    }

    /// Tries `line` as the first row under the candidate header.
    fn take_first_row(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        let Some(table) = &self.table else { return Ok(false) };
        let code = without_comment(line);
        let opens_quote = table.names_addresses() && line.matches('"').count() % 2 == 1;
        if entry::find(line).is_none() && !opens_quote {
            return Ok(false);
        }
        let is_command = has_brace(code) || !entry::looks_like_one(first_word(line.trim_start()));
        let fits = match table.has_separator(line) && !has_brace(code) {
            true => true,
            false => table.names_addresses() && (!is_command || opens_quote),
        };
        if fits {
            return self.take_row(line, sink).map(|()| true);
        }
        self.table = None;
        let cause =
            anyhow!("this line is no entry, and no header of the lines below; start it with #");
        self.stray.get_or_insert(Fault { line: self.header_line, cause });
        Ok(false)
    }

    fn take_row(&mut self, line: &str, sink: &mut Sink) -> Result<()> {
        let Some(table) = &mut self.table else { return Ok(()) };
        match table.parse(line, sink.selection)? {
            Row::Unfinished | Row::Skipped => {}
            Row::Footer => {
                let cause = anyhow!("this row has no address; fill it in or remove the row");
                self.stray.get_or_insert(Fault { line: sink.line, cause });
            }
            Row::Entries { ranges, mark, doubt, selected } => {
                self.count_row(doubt, sink)?;
                ranges.into_iter().try_for_each(|range| sink.add(range, mark, selected))?;
            }
        }
        Ok(())
    }

    /// Returns false if no cell of `line` is an entry.
    fn take_unnamed_row(&mut self, line: &str, sink: &mut Sink) -> Result<bool> {
        if entry::find(line).is_none() {
            return Ok(false);
        }
        let cells = self.splitter.cells(line)?;
        let Some(guess) = row::unnamed(&cells)? else { return Ok(false) };
        let is_comment = ["!", "%", "--", "/*"].iter().any(|mark| line.starts_with(mark));
        ensure!(!is_comment, "if this line is a comment, start it with #");
        let selected = table::select(sink.selection, &[], &cells)?;
        // The lines above a table's first row are its title.
        if self.rows + self.statements == 0 && !self.has_near_miss {
            self.stray = None;
        }
        self.count_row(guess.doubt, sink)?;
        sink.add(guess.range, guess.mark, selected).map(|()| true)
    }

    fn add_plain(
        &mut self,
        range: AddressRange,
        mark: Mark,
        line: &str,
        sink: &mut Sink,
    ) -> Result<()> {
        let selected = sink.selection.is_empty()
            || table::select(sink.selection, &[], &self.splitter.cells(line)?)?;
        self.count_row(None, sink)?;
        sink.add(range, mark, selected)
    }

    fn count_row(&mut self, doubt: Option<&'static str>, sink: &mut Sink) -> Result<()> {
        if let Some(stray) = self.stray.take() {
            return stray.raise(sink);
        }
        self.rows += 1;
        if let Some(doubt) = doubt {
            let first = || (Fault { line: sink.line, cause: anyhow!(doubt) }, 0);
            self.doubts.get_or_insert_with(first).1 += 1;
        }
        Ok(())
    }

    fn take_ipset(&mut self, command: Ipset, sink: &mut Sink) -> Result<()> {
        let Ipset::Add { set, range, nomatch } = command else {
            sink.has_remark = true;
            return Ok(());
        };
        self.count_row(None, sink)?;
        sink.seen += 1;
        let names_set = |key: &Key| matches!(key, Key::Name(name) if name == "set");
        match sink.selection.conditions().iter().all(|it| names_set(&it.key) && it.accepts(set)) {
            true => {
                if self.ipset.0 != set {
                    self.ipset = (set.to_owned(), words::mark(set));
                }
                // The name counts only if it says allow or deny, and `where` did not choose it.
                let mark = Some(self.ipset.1)
                    .filter(|&mark| sink.selection.is_empty() && mark != Mark::Exception);
                let set = (set, mark.unwrap_or_default());
                sink.collector.add_to_ipset(set, range, nomatch, sink.line)
            }
            false => Ok(()),
        }
    }

    fn take_statement(&mut self, line: &str, sink: &mut Sink) -> Result<()> {
        let Statement { entries, unknown_lead, everything, malformed } =
            self.script.parse(line, sink.line, sink.selection)?;
        if let Some(access) = everything.filter(|&it| Some(it) == sink.collector.purpose()) {
            bail!("\"{access} all\" would {access} every address; remove the line");
        }
        if let Some(word) = malformed.filter(|_| self.malformed.is_none()) {
            self.malformed = Some(Fault { line: sink.line, cause: Source::refusal(&word) });
        }
        if entries.is_empty() {
            return self.take_other(line, sink);
        }
        if let Some(lead) = unknown_lead {
            let (_, first_lead, count) =
                self.unknown.get_or_insert_with(|| (no_entry(line, sink), lead.clone(), 0));
            *count += usize::from(*first_lead == lead);
        }
        self.table = None;
        self.statements += entries.len();
        entries.into_iter().try_for_each(|found| sink.add(found.range, found.mark, found.selected))
    }

    /// A line without an entry: a title, a header, a command, or a mistake.
    fn take_other(&mut self, line: &str, sink: &mut Sink) -> Result<()> {
        self.other_lines += 1;
        let first = first_word(line);
        self.has_near_miss |= first.trim_end_matches(['.', ':']).contains(['.', ':']);
        let is_preamble = self.rows + self.statements == 0 && !self.is_within_braces();
        // A header that names no addresses may as well be a bad first row.
        let replaces = |new: &Table| {
            new.names_addresses() || !self.table.as_ref().is_some_and(Table::names_addresses)
        };
        if let Some(header) = is_preamble.then(|| Table::new(line)).flatten().filter(replaces) {
            (self.table, self.header_line, self.stray) = (Some(header), sink.line, None);
        } else if self.stray.is_none() {
            self.stray = Some(no_entry(line, sink));
        }
        let too_many = self.other_lines > MAX_PREAMBLE + MAX_OTHER_LINES * self.statements;
        match self.stray.take_if(|_| self.rows > 0 || too_many) {
            Some(stray) => stray.raise(sink),
            None if too_many => no_entry(line, sink).raise(sink),
            None => Ok(()),
        }
    }

    pub fn finish(self, sink: &mut Sink) -> Result<()> {
        let table = self.table.as_ref();
        ensure!(
            !table.is_some_and(Table::is_within_row),
            "the file ends within quotes; close them"
        );
        let stray = self.stray.filter(|_| self.rows + self.statements == 0);
        let malformed = self.malformed.filter(|_| self.statements > 0);
        let doubt = self.doubts.filter(|(_, count)| 2 * count > self.rows).map(|it| it.0);
        // Unknown words are trusted only if they stand before every entry, and more than once.
        let all = self.rows + self.statements;
        let unknown = self.unknown.filter(|(.., count)| *count < all.max(2)).map(|it| it.0);
        if let Some(fault) = stray.or(malformed).or(doubt).or(unknown) {
            return fault.raise(sink);
        }
        ensure!(
            !self.script.is_within_braces() && self.continued.is_empty(),
            "the file ends within a command, as after a failed download"
        );
        if let Some((set, access, line)) = self.script.opposed_set(sink.collector.purpose()) {
            sink.line = line;
            bail!(
                "this line would {access} the set {}; choose the sets to list, as in {{ path = \
                 \"FILE\", where = {{ set = \"NAME\" }} }}",
                quoted(set)
            );
        }
        if sink.seen == 0 && (table.is_some() || !sink.has_remark) {
            sink.line = self.header_line;
            bail!(
                "the file has no entries, as after a failed download; if it is meant to be empty, \
                 put only a comment in it"
            );
        }
        Ok(())
    }
}

/// Whether the rest of a line, up to its newline, can change nothing about the entry before it.
fn is_number_or_comment(rest: &[u8]) -> bool {
    let Some(rest) = rest.strip_suffix(b"\n").map(<[u8]>::trim_ascii_end) else { return false };
    match rest {
        [b'#', text @ ..] | [b' ' | b'\t', b'#' | b';', text @ ..] => !text.contains(&b'\r'),
        [b' ' | b'\t' | b',', digits @ ..] => digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

fn no_entry(line: &str, sink: &Sink) -> Fault {
    let cause = match line.contains(|c: char| c.is_control() && c != '\t') {
        true => anyhow!("this is not plain text; if it is compressed, use gzip or unpack it"),
        false if line.starts_with(char::is_numeric) => Source::refusal(first_word(line)),
        false => Source::refusal(line),
    };
    Fault { line: sink.line, cause }
}

/// Joined files have byte order marks inside, and pasted text has zero-width spaces.
fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

fn is_break(c: char) -> bool {
    c.is_whitespace() || SEPARATORS.contains(&c) || matches!(c, '#' | '"' | '\'')
}

fn first_word(line: &str) -> &str {
    line.trim_start_matches(['"', '\'']).split(is_break).next().unwrap_or_default()
}

fn has_brace(line: &str) -> bool {
    line.split('"').step_by(2).any(|unquoted| unquoted.contains('{'))
}

fn is_comment(line: &str) -> bool {
    let text = line.trim_start();
    text.starts_with(['#', ';']) || text.starts_with("//")
}

/// Cuts off a comment that is not within quotes.
fn without_comment(line: &str) -> &str {
    let mut within_quotes = false;
    let end = line.bytes().enumerate().position(|(at, byte)| {
        within_quotes ^= byte == b'"';
        let rest = &line.as_bytes()[at..];
        !within_quotes && (byte == b'#' || rest.starts_with(b" ;") || rest.starts_with(b" //"))
    });
    &line[..end.unwrap_or(line.len())]
}

/// The entry at the start of `line`, and the notes or cells between it and any comment.
fn leading_entry(line: &str) -> Result<(AddressRange, &str)> {
    let word_end = |from: usize| line[from..].find(is_break).map_or(line.len(), |end| from + end);
    let start = line.len() - line.trim_start_matches(['"', '\'']).len();
    let mut end = word_end(start);
    // A range may have spaces around its dash.
    if line[..end].ends_with(DASHES) || line[end..].trim_start().starts_with(DASHES) {
        let next = line.len() - line[end..].trim_start_matches([' ', '\t', '-', '–']).len();
        let word = &line[next..word_end(next)];
        let numeric = !word.is_empty() && word.chars().all(|c| matches!(c, '0'..='9' | '.'));
        if numeric || entry::looks_like_one(word) {
            end = word_end(next);
        }
    }
    let range = entry::parse(&line[start..end])?;

    // A semicolon starts a comment after a space, and otherwise the next cell.
    let rest = &line[end..];
    let comment = ["#", "//", " ;", "\t;"].iter().filter_map(|mark| rest.find(mark)).min();
    Ok((range, &rest[..comment.unwrap_or(rest.len())]))
}

/// A cell counts if it is nothing but a word such as `allow`, and so does `allow` right after the
/// entry, as in `192.0.2.1 allow office`.
fn notes_mark(notes: &str) -> Mark {
    let mut cells = notes.split(SEPARATORS).map(|cell| cell.trim().trim_matches('"'));
    let leads = notes.split_whitespace().next().is_some_and(|it| it.eq_ignore_ascii_case("allow"));
    let access = cells.find_map(words::verdict).or(leads.then_some(Access::Allow));
    access.map_or(Mark::None, Mark::Access)
}

/// The range of PeerGuardian's `name:first-last`.
fn named_range(line: &str) -> Option<&str> {
    let (name, range) = line.rsplit_once(':')?;
    // The IPv4 end of an IPv6 address is not a range with a name.
    let is_range =
        range.contains('-') && entry::looks_like_one(range.trim()) && !line.starts_with("::");
    // A name may hold an address, and a comment after an entry may end in a range.
    let is_note =
        || (name.contains(['#', ';', '=']) || name.contains("//")) && entry::find(name).is_some();
    (is_range && !is_note()).then_some(range.trim())
}

enum Ipset<'a> {
    /// `create` or `flush`.
    Setup,
    Add {
        set: &'a str,
        range: AddressRange,
        nomatch: bool,
    },
}

/// A line of `ipset save`.
fn ipset(line: &str) -> Option<Result<Ipset<'_>>> {
    let mut words = line.split_whitespace().filter(|word| *word != "-exist");
    let command = words.next().filter(|word| matches!(*word, "create" | "flush" | "add"))?;
    let (set, operand) = (words.next()?, words.next());
    match command {
        "create" if operand?.contains(':') => Some(Ok(Ipset::Setup)),
        "flush" if operand.is_none() => Some(Ok(Ipset::Setup)),
        "add" => {
            // RouterOS and nftables have an `add` too.
            let is_nft = matches!(set, "table" | "chain" | "rule" | "set" | "element");
            let operand = operand.filter(|it| !is_nft || entry::looks_like_one(it))?;
            let range = (!set.contains('=')).then(|| entry::parse(operand))?;
            let mut unquoted = line.split('"').step_by(2).flat_map(str::split_whitespace).skip(3);
            let nomatch = unquoted.any(|word| word == "nomatch");
            Some(range.map(|range| Ipset::Add { set, range, nomatch }))
        }
        _ => None,
    }
}
