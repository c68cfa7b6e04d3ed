//! Reads one list file, in any of the formats that lists are published in.

mod entry;
mod json;
mod lines;
mod row;
mod script;
mod table;
mod words;

use std::{
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};

use self::{json::Json, lines::Lines};
use super::collect::{Collector, List, Mark};
use crate::{config::Selection, files, model::AddressRange, value::printable};

const MAX_LINE: usize = 64 << 10;
/// A set in braces may stand on one line.
const MAX_SET_LINE: usize = 16 << 20;

/// Errors name `path`, and the line if one is at fault.
pub fn read(
    bytes: impl Read,
    path: &Path,
    selection: &Selection,
    collector: Collector,
) -> Result<List> {
    let mut sink = Sink { collector, selection, line: 0, seen: 0, has_remark: false };
    let text = BufReader::with_capacity(MAX_LINE, files::text::decode(bytes));
    read_all(text, &mut sink).map_err(|cause| {
        anyhow!("{}:{}: {cause:#}", printable(path.display()), sink.line.max(1))
    })?;
    ensure!(
        sink.collector.entries() > 0 || sink.seen == 0 || selection.is_empty(),
        "{}: none of its {} entries is selected by {selection}; check the key and the value",
        printable(path.display()),
        sink.seen
    );
    sink.collector.finish_file().map_err(|cause| anyhow!("{}: {cause}", printable(path.display())))
}

/// Where the readers of all formats put what they find.
struct Sink<'a> {
    collector: Collector<'a>,
    selection: &'a Selection,
    /// The line being read, or after an error the line at fault.
    line: usize,
    /// Entries in the file, selected or not.
    seen: usize,
    /// A comment shows that a file without entries is meant to be empty.
    has_remark: bool,
}

impl Sink<'_> {
    fn add(&mut self, range: AddressRange, mark: Mark, selected: bool) -> Result<()> {
        self.seen += 1;
        if selected { self.collector.add(range, mark, Some(self.line)) } else { Ok(()) }
    }
}

fn read_all(mut text: impl BufRead, sink: &mut Sink) -> Result<()> {
    let (mut lines, mut json, mut chunk) = (Lines::default(), Json::default(), Vec::new());
    // What follows a JSON document on its last line has that line's number.
    let mut same_line = false;
    loop {
        if chunk.is_empty() && read_line(&mut text, MAX_LINE, &mut chunk)? == 0 {
            break;
        }
        sink.line += usize::from(!std::mem::take(&mut same_line));
        if lines.take_simple(&chunk, sink)? {
            chunk.clear();
            continue;
        }
        let start = chunk.trim_ascii_start();
        let mut start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
        if json::starts_document(start) && lines.expects_json() {
            if json.read_line(start, sink)? {
                chunk.clear();
                continue;
            }
            json.read((&mut start).chain(&mut text), sink)?;
            chunk.drain(..chunk.len() - start.len());
            if !chunk.ends_with(b"\n") {
                read_line(&mut text, MAX_LINE - chunk.len(), &mut chunk)?;
            }
            same_line = true;
            continue;
        }
        if chunk.len() >= MAX_LINE {
            let is_set = lines.is_within_braces() || chunk.contains(&b'{');
            ensure!(is_set, "the line is longer than 64 KiB; write one entry a line");
            if !chunk.ends_with(b"\n") {
                read_line(&mut text, MAX_SET_LINE, &mut chunk)?;
            }
            ensure!(chunk.len() < MAX_SET_LINE, "the line is longer than 16 MiB; break it");
        }
        let chunk_text = str::from_utf8(&chunk).context("this is not plain text")?;
        // A lone carriage return ends a line too, or a comment would swallow what follows.
        for (index, line) in chunk_text.trim_end_matches(['\r', '\n']).split('\r').enumerate() {
            sink.line += usize::from(index > 0);
            lines.take(line, sink)?;
        }
        chunk.clear();
    }
    lines.finish(sink)
}

fn read_line(text: &mut impl BufRead, max: usize, line: &mut Vec<u8>) -> Result<usize> {
    Ok(text.take(max as u64).read_until(b'\n', line)?)
}
