//! Finds the entries in a JSON document of any shape, without holding the document in memory.
//!
//! An entry is a string in an array, a key, or the address of an object, which is read like a row
//! of a table. `where` can only be judged at the end of an object, so entries wait until the
//! document ends.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufRead, Read},
};

use anyhow::{Error, Result, anyhow, bail, ensure};
use foldhash::HashMap;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::{
    MAX_LINE, Sink, entry,
    row::{self, Column},
    table::MAX_COLUMNS,
    words,
};
use crate::{
    config::{Condition, Key},
    lists::collect::{MAX_ENTRIES, Mark, TOO_MANY},
    model::AddressRange,
    value::{Source, quoted},
};

/// An object with one of these keys is about that address, whatever other addresses it mentions.
const MAIN_KEYS: [&str; 5] = ["cidr", "ip", "ipAddress", "network", "prefix"];

/// Whether `line` begins a JSON document, and not a set of nftables or a title in brackets.
pub fn starts_document(line: &[u8]) -> bool {
    let Some((first, rest)) = line.split_first() else { return false };
    matches!(
        (first, rest.trim_ascii_start().first()),
        (b'{', None | Some(b'"' | b'}')) | (b'[', None | Some(b'"' | b'[' | b'{' | b']'))
    )
}

/// Remembers what keys mean, from one document of a file to the next.
#[derive(Default)]
pub struct Json {
    keys: HashMap<String, (Column, Mark)>,
}

impl Json {
    /// Reads one document from `input`, and no byte after it.
    pub fn read(&mut self, input: impl BufRead, sink: &mut Sink) -> Result<()> {
        let position = Position::at(sink.line);
        let mut walk = Walk::new(self, sink.selection.conditions(), &position);
        let mut parser = serde_json::Deserializer::from_reader(Tracked(input, &position));
        if let Err(error) = walk.root().deserialize(&mut parser) {
            sink.line = position.line.get();
            return Err(walk.fault.unwrap_or_else(|| syntax_error(&error)));
        }
        walk.finish(sink)
    }

    /// The faster way for a file with a document on each line. Returns false, and takes nothing,
    /// unless `line` is one whole and good document.
    pub fn read_line(&mut self, line: &[u8], sink: &mut Sink) -> Result<bool> {
        let position = Position::at(sink.line);
        let mut walk = Walk::new(self, sink.selection.conditions(), &position);
        let mut parser = serde_json::Deserializer::from_slice(line);
        if walk.root().deserialize(&mut parser).and_then(|_| parser.end()).is_err() {
            return Ok(false);
        }
        walk.finish(sink).map(|()| true)
    }

    fn meaning(&mut self, key: &str) -> (Column, Mark) {
        if let Some(known) = self.keys.get(key) {
            return *known;
        }
        let meaning = (Column::named(key), words::mark(key));
        if self.keys.len() < MAX_COLUMNS {
            self.keys.insert(key.to_owned(), meaning);
        }
        meaning
    }
}

fn syntax_error(error: &serde_json::Error) -> Error {
    // serde's line counts from the start of the document, not of the file.
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    match error {
        _ if error.is_eof() => anyhow!("the JSON document is cut off, as after a failed download"),
        _ if error.is_io() => anyhow!("{cause}"),
        _ => anyhow!("this is not valid JSON: {cause}"),
    }
}

struct Position {
    line: Cell<usize>,
    /// Bytes read since the last value ended.
    unparsed: Cell<usize>,
}

impl Position {
    fn at(line: usize) -> Self {
        Self { line: Cell::new(line), unparsed: Cell::new(0) }
    }
}

/// Counts lines, and keeps one string from filling the memory.
struct Tracked<'a, R>(R, &'a Position);

impl<R: BufRead> Read for Tracked<'_, R> {
    /// serde_json asks for one byte at a time.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(&byte), Some(target)) = (self.0.fill_buf()?.first(), buffer.first_mut()) else {
            return Ok(0);
        };
        self.0.consume(1);
        *target = byte;
        self.1.line.update(|line| line + usize::from(byte == b'\n'));
        self.1.unparsed.update(|count| count + 1);
        match self.1.unparsed.get() <= MAX_LINE {
            true => Ok(1),
            false => Err(io::Error::other("a value is longer than 64 KiB")),
        }
    }
}

struct Found {
    range: AddressRange,
    mark: Mark,
    line: u32,
    /// One bit for each condition of `where` that an object around the entry meets.
    met: u32,
}

struct Walk<'a> {
    json: &'a mut Json,
    conditions: &'a [Condition],
    position: &'a Position,
    found: Vec<Found>,
    /// The document is Spamhaus's `{"type": "metadata"}`.
    is_metadata: bool,
    /// The first text that stands among entries but is none, its line, and where those entries
    /// begin in `found`. It is an error unless they turn out to only describe another entry.
    stray: Option<(String, usize, usize)>,
    /// Why the walk stopped, if not for the syntax.
    fault: Option<Error>,
}

/// What an object or array needs to know of a value in it.
enum Value {
    Text(String),
    /// With its first few texts, for `where`.
    Array(Vec<String>),
    Other,
}

/// A key of an object that has a plain value.
struct Field {
    key: String,
    column: Column,
    text: String,
    line: usize,
}

impl<'a> Walk<'a> {
    fn new(json: &'a mut Json, conditions: &'a [Condition], position: &'a Position) -> Self {
        let found = Vec::new();
        Self { json, conditions, position, found, is_metadata: false, stray: None, fault: None }
    }

    fn root(&mut self) -> Node<'_, 'a> {
        Node { walk: self, depth: 0, in_array: false }
    }

    fn finish(self, sink: &mut Sink) -> Result<()> {
        if let Some((text, line, _)) = self.stray {
            sink.line = line;
            return Err(Source::refusal(&text));
        }
        ensure!(
            !self.found.is_empty() || self.is_metadata,
            "this JSON document has no address; is it an error message?"
        );
        sink.has_remark |= self.is_metadata;
        for Found { range, mark, line, met } in self.found {
            sink.line = line as usize;
            sink.add(range, mark, met.count_ones() as usize == self.conditions.len())?;
        }
        sink.line = self.position.line.get();
        Ok(())
    }

    fn push(&mut self, range: AddressRange, line: usize) -> Result<()> {
        ensure!(self.found.len() < MAX_ENTRIES, TOO_MANY);
        self.found.push(Found { range, mark: Mark::None, line: line as u32, met: 0 });
        Ok(())
    }

    /// Takes back what was found from `start` on.
    fn discard(&mut self, start: usize) -> Vec<Found> {
        self.stray.take_if(|(.., at)| *at >= start);
        self.found.split_off(start)
    }

    fn check<T, E: de::Error>(&mut self, result: Result<T>) -> Result<T, E> {
        result.map_err(|cause| {
            self.fault = Some(cause);
            E::custom("")
        })
    }

    fn met(&self, holds: impl Fn(&Condition) -> bool) -> u32 {
        self.conditions.iter().enumerate().map(|(bit, it)| u32::from(holds(it)) << bit).sum()
    }

    /// Applies what is known of a container to the entries found in it, from `start` on.
    fn annotate(&mut self, start: usize, mark: Mark, met: u32) {
        if mark != Mark::None || met != 0 {
            for found in &mut self.found[start..] {
                (found.mark, found.met) = (found.mark.or(mark), found.met | met);
            }
        }
    }

    /// Adds the entry of an object with `fields`. Those of its children begin at `start`.
    fn end_object(&mut self, fields: &[Field], start: usize, is_record: bool) -> Result<Mark> {
        let cells: Vec<_> = fields.iter().map(|field| &*field.text).collect();
        let mut columns: Vec<_> = fields.iter().map(|field| field.column).collect();
        let addresses = || fields.iter().filter(|it| entry::looks_like_one(&it.text));
        let has_main = addresses().any(|field| MAIN_KEYS.contains(&&*field.key));
        for (column, field) in columns.iter_mut().zip(fields) {
            column.address &= !column.note && (!has_main || MAIN_KEYS.contains(&&*field.key));
        }
        let mark = row::named_mark(&columns, &cells);
        let Some(first) = addresses().find(|field| !field.column.note) else {
            let is_address_like = |text: &&str| {
                text.contains(['.', ':'])
                    && text.chars().all(|c| c.is_ascii_hexdigit() || ".:/,;[] ".contains(c))
            };
            return match row::named_text(&columns, &cells).filter(is_address_like) {
                Some(text) if self.found.len() == start => Err(Source::refusal(text)),
                _ => Ok(mark),
            };
        };
        let mut ranges = row::named(&columns, &cells, row::network_or_host)?;
        if ranges.is_empty() {
            if let Some(second) = addresses().filter(|field| !field.column.note).nth(1) {
                bail!(
                    "this object has two addresses, {} and {}; keep one, for example with jq",
                    quoted(&first.key),
                    quoted(&second.key)
                );
            }
            ensure!(
                !first.column.first && !first.column.last,
                "{} is only one end of a range; give both, as first and last",
                quoted(&first.key)
            );
            ranges.push(entry::parse(&first.text)?);
        }
        if self.found.len() > start {
            ensure!(
                has_main && is_record,
                "this object has an address of its own, {}, and others inside it; keep one kind, \
                 for example with jq",
                quoted(&first.key)
            );
            let inner = self.discard(start);
            self.found.extend(inner.into_iter().filter(|it| it.mark == Mark::Exception));
        }
        let own = self.found.len();
        ranges.into_iter().try_for_each(|range| self.push(range, first.line))?;
        let key_mark = self.json.meaning(&first.key).1;
        self.annotate(own, key_mark, self.met(|it| it.key == Key::Under && it.accepts(&first.key)));
        Ok(mark)
    }

    /// Adds a key that is an entry, as in `{"192.0.2.1": {"country": "SE"}}`.
    fn add_key(&mut self, key: &str, value: &serde_json::Value, line: usize) -> Result<()> {
        let start = self.found.len();
        self.push(entry::parse(key)?, line)?;
        let text = |value: &serde_json::Value| {
            value.as_str().map_or_else(|| value.to_string(), str::to_owned)
        };
        let members = || value.as_object().into_iter().flatten();
        let met =
            self.met(|it| members().any(|(key, value)| it.names(key) && it.accepts(&text(value))));
        let texts = members().filter_map(|(key, value)| Some((key, value.as_str()?)));
        let (columns, cells): (Vec<_>, Vec<_>) =
            texts.map(|(key, cell)| (self.json.meaning(key).0, cell)).unzip();
        let action = value.as_str().and_then(words::action).map_or(Mark::None, Mark::Access);
        self.annotate(start, action.or(row::named_mark(&columns, &cells)), met);
        Ok(())
    }

    /// Adds the entry of an array within an array, which is a row of a table.
    fn end_row(&mut self, cells: &[String], start: usize) -> Result<()> {
        let cells: Vec<_> = cells.iter().map(String::as_str).collect();
        self.discard(start);
        if let Some(guess) = row::unnamed(&cells)? {
            guess.doubt.map_or(Ok(()), |doubt| Err(anyhow!(doubt)))?;
            self.push(guess.range, self.position.line.get())?;
            let holds = |condition: &Condition| match condition.key {
                Key::Number(n) => cells.get(n.get() - 1).is_some_and(|it| condition.accepts(it)),
                _ => false,
            };
            self.annotate(start, guess.mark, self.met(holds));
        }
        Ok(())
    }
}

/// The next value of the document.
struct Node<'a, 'b> {
    walk: &'a mut Walk<'b>,
    depth: usize,
    in_array: bool,
}

impl<'b> Node<'_, 'b> {
    fn child(&mut self, in_array: bool) -> Node<'_, 'b> {
        Node { walk: self.walk, depth: self.depth + 1, in_array }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_, '_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        self.walk.position.unparsed.set(0);
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.trim().to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Text(value.to_string()))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Other)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Value, A::Error> {
        let start = self.walk.found.len();
        let (mut texts, mut entries, mut other) = (Vec::new(), 0, None);
        while let Some(item) = items.next_element_seed(self.child(true))? {
            let Value::Text(text) = item else { continue };
            let line = self.walk.position.line.get();
            if entry::looks_like_one(&text) {
                let pushed = entry::parse(&text).and_then(|range| self.walk.push(range, line));
                self.walk.check(pushed)?;
                entries += 1;
            } else if other.is_none() && !text.is_empty() {
                other = Some((text.clone(), line));
            }
            if texts.len() < MAX_COLUMNS {
                texts.push(text);
            }
        }
        let is_pair = entries == 2 && texts.iter().all(|text| !text.contains('/'));
        let result = match other {
            _ if entries == 0 => Ok(()),
            _ if self.in_array && (other.is_some() || is_pair) => self.walk.end_row(&texts, start),
            Some((text, line)) => {
                self.walk.stray.get_or_insert((text, line, start));
                Ok(())
            }
            None => Ok(()),
        };
        self.walk.check(result).map(|()| Value::Array(texts))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Value, A::Error> {
        let (start, first_line) = (self.walk.found.len(), self.walk.position.line.get());
        let (mut fields, mut met) = (Vec::new(), 0);
        while let Some(key) = members.next_key::<String>()? {
            let (inner, line) = (self.walk.found.len(), self.walk.position.line.get());
            // The value of a key that is an entry describes that entry.
            if entry::looks_like_one(&key) {
                let value: serde_json::Value = members.next_value()?;
                self.walk.position.unparsed.set(0);
                let added = self.walk.add_key(&key, &value, line);
                self.walk.check(added)?;
                continue;
            }
            let value = members.next_value_seed(self.child(false))?;
            let texts = match &value {
                Value::Text(text) => std::slice::from_ref(text),
                Value::Array(texts) => texts,
                Value::Other => &[],
            };
            met |= self.walk.met(|it| it.names(&key) && texts.iter().any(|text| it.accepts(text)));
            let (column, mark) = self.walk.json.meaning(&key);
            if column.note {
                self.walk.discard(inner);
            }
            // nftables writes a range as `{"range": [FIRST, LAST]}`.
            if let ("range", [first, last]) = (&*key, texts)
                && let Ok(range) = entry::parse(&format!("{first}-{last}"))
                && let Some(found) = self.walk.found.get_mut(inner)
            {
                found.range = range;
                self.walk.found.truncate(inner + 1);
            }
            let under = self.walk.met(|it| it.key == Key::Under && it.accepts(&key));
            self.walk.annotate(inner, mark, under);
            if let Value::Text(text) = value {
                self.walk.is_metadata |= self.depth == 0 && key == "type" && text == "metadata";
                fields.push(Field { key, column, text, line });
            }
            if fields.len() > MAX_COLUMNS {
                return self.walk.check(Err(anyhow!("an object has more than 1,024 plain values")));
            }
        }
        // A document of many lines is a list, not the record of one address.
        let is_record = self.depth > 0 || self.walk.position.line.get() == first_line;
        let ended = self.walk.end_object(&fields, start, is_record);
        let mark = self.walk.check(ended)?;
        self.walk.annotate(start, mark, met);
        Ok(Value::Other)
    }
}
