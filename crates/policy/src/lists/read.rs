//! Reads one list file in chunks.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Result, anyhow, bail, ensure};

use super::{
    Counts,
    guard::Guard,
    ipset,
    line::{Line, Parser},
};
use crate::{files, model::AddressSet, value::printable};

/// In all lists together.
pub const MAX_ENTRIES: usize = 5_000_000;
pub const MAX_BYTES: u64 = 1 << 30;
pub const MAX_LINE: usize = 64 << 10;
const MAX_DETAILS: usize = 20;

pub struct List {
    pub addresses: AddressSet,
    pub counts: Counts,
}

impl List {
    pub fn new(addresses: AddressSet, mut counts: Counts) -> Self {
        counts.ipv4_addresses = addresses.ipv4.iter().map(|(a, b)| u64::from(b - a) + 1).sum();
        counts.ipv6_ranges = addresses.ipv6.len();
        Self { addresses, counts }
    }
}

/// Reads at most `room` entries. Errors name `path`.
pub fn read(bytes: impl Read, path: &Path, guard: Option<&Guard>, room: usize) -> Result<List> {
    let mut reader = Reader { guard, room, ..Reader::default() };
    match reader.take_all(BufReader::with_capacity(MAX_LINE, files::text::decode(bytes))) {
        Ok(()) => Ok(reader.finish()),
        Err(cause) => {
            Err(anyhow!("{}:{}: {cause:#}", printable(path.display()), reader.line.max(1)))
        }
    }
}

#[derive(Default)]
struct Reader<'a> {
    guard: Option<&'a Guard>,
    room: usize,
    parser: Parser,
    line: usize,
    has_remark: bool,
    header_line: Option<usize>,
    addresses: AddressSet,
    ipsets: HashMap<String, ipset::Set>,
    counts: Counts,
}

impl Reader<'_> {
    fn take_all(&mut self, mut text: impl BufRead) -> Result<()> {
        let mut chunk = String::new();
        while text.by_ref().take(MAX_LINE as u64).read_line(&mut chunk)? > 0 {
            let too_long = chunk.len() == MAX_LINE;
            // A lone carriage return ends a line too, or a comment would swallow what follows.
            for line in chunk.trim_end_matches(['\r', '\n']).split('\r') {
                self.line += 1;
                ensure!(!too_long, "the line is longer than 64 KiB; write one entry a line");
                self.take(line)?;
            }
            chunk.clear();
        }
        ensure!(!self.parser.is_within_row(), "the file ends within quotes; close them");
        if self.counts.entries == 0 && (self.header_line.is_some() || !self.has_remark) {
            self.line = self.header_line.unwrap_or(1);
            bail!(
                "the file has no entries, as after a failed download; if it is meant to be \
                 empty, put only a comment in it"
            );
        }
        Ok(())
    }

    fn take(&mut self, line: &str) -> Result<()> {
        let parsed = self.parser.parse(line).map_err(|cause| {
            match line.contains(|c: char| c.is_control() && c != '\t') {
                true => anyhow!("this is not plain text; if the file is compressed, unpack it"),
                false => cause,
            }
        });
        let (range, set, nomatch) = match parsed? {
            Line::Entry(range) => (range, None, false),
            Line::Member { set, range, nomatch } => (range, Some(set), nomatch),
            other => {
                self.has_remark |= matches!(other, Line::Remark);
                if matches!(other, Line::Header) {
                    self.header_line = Some(self.line);
                }
                return Ok(());
            }
        };
        self.counts.entries += 1;
        self.counts.exceptions += usize::from(nomatch);
        ensure!(
            self.counts.entries <= self.room,
            "the lists have more than 5 million entries together; use fewer or shorter ones"
        );
        if let Some(objection) = self.guard.filter(|_| !nomatch).and_then(|g| g.objection(range)) {
            self.counts.left_out += 1;
            if self.counts.left_out <= MAX_DETAILS {
                let detail = format!("line {}: {}", self.line, objection.text);
                self.counts.left_out_details.push(detail);
            }
            if objection.whole {
                return Ok(());
            }
        }
        match set {
            Some(set) => self.ipsets.entry(set.to_owned()).or_default().add(range, nomatch),
            None => self.addresses.push(range),
        }
        Ok(())
    }

    fn finish(mut self) -> List {
        for set in self.ipsets.into_values() {
            set.addresses().ranges().for_each(|range| self.addresses.push(range));
        }
        self.addresses.normalize();
        if self.counts.left_out > 0 {
            Guard::trim(&mut self.addresses);
        }
        List::new(self.addresses, self.counts)
    }
}
