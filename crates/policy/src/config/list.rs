//! What a list is made of: addresses, files, countries and networks.

use std::{
    collections::BTreeMap,
    fmt,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Deserializer, de};
use toml::Value;

use crate::value::{Asn, Country, Source, printable, quoted};

/// The JSON reader keeps one bit for each.
const MAX_CONDITIONS: usize = 16;

/// `[allow]`, `[deny]`, or the sources that a rule matches. It holds an address if any part does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListConfig {
    pub sources: Vec<Source>,
    pub files: Vec<ListFile>,
    pub geo: GeoSelection,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListFile {
    pub path: PathBuf,
    pub selection: Selection,
}

/// The entries of a file that meet every condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection(Vec<Condition>);

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub key: Key,
    /// Any of them.
    values: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Key {
    /// A column, counted from 1.
    Number(NonZeroUsize),
    /// A column's header, or a key of a JSON object around the entry.
    Name(String),
    /// The value is the name of a JSON key that the entry stands under.
    Under,
}

/// The networks of `geo_files` that are in any of these countries or autonomous systems.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GeoSelection {
    pub countries: Vec<Country>,
    pub asns: Vec<Asn>,
}

impl ListConfig {
    /// Whether part of it comes from a file or a database, which can cover the host by accident.
    pub fn is_downloaded(&self) -> bool {
        !self.files.is_empty() || !self.geo.is_empty()
    }

    /// Each part in words.
    pub fn parts(&self) -> impl Iterator<Item = String> {
        let sources = self.sources.iter().map(Source::to_string);
        sources.chain(self.files.iter().map(ListFile::to_string)).chain(self.geo.names())
    }
}

impl ListFile {
    /// Resolves a relative path against `directory`.
    pub(super) fn within(&self, directory: &Path) -> Self {
        Self { path: directory.join(&self.path), selection: self.selection.clone() }
    }
}

impl Selection {
    pub fn conditions(&self) -> &[Condition] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn new(r#where: Option<BTreeMap<String, Value>>, under: Option<Value>) -> Result<Self> {
        let size = r#where.as_ref().map_or(1, BTreeMap::len);
        ensure!((1..=MAX_CONDITIONS).contains(&size), "where needs 1 to {MAX_CONDITIONS} keys");
        let mut conditions = Vec::new();
        for (name, value) in r#where.into_iter().flatten() {
            let key = match name.parse().map(NonZeroUsize::new) {
                Ok(Some(number)) => Key::Number(number),
                Ok(None) => bail!("columns are counted from 1"),
                Err(_) => Key::Name(name),
            };
            conditions.push(Condition::new(key, value)?);
        }
        conditions.extend(under.map(|value| Condition::new(Key::Under, value)).transpose()?);
        Ok(Self(conditions))
    }
}

impl Condition {
    fn new(key: Key, value: Value) -> Result<Self> {
        let text = |value| match value {
            Value::String(text) => Ok(text.trim().to_owned()),
            Value::Integer(number) => Ok(number.to_string()),
            Value::Boolean(truth) => Ok(truth.to_string()),
            _ => bail!(r#"select by a text, a number or a list of them, as in {{ 3 = "SE" }}"#),
        };
        let values = match value {
            Value::Array(values) if !values.is_empty() => values,
            value => vec![value],
        };
        Ok(Self { key, values: values.into_iter().map(text).collect::<Result<_>>()? })
    }

    pub fn names(&self, key: &str) -> bool {
        matches!(&self.key, Key::Name(name) if name.eq_ignore_ascii_case(key))
    }

    pub fn accepts(&self, value: &str) -> bool {
        self.values.iter().any(|wanted| wanted.eq_ignore_ascii_case(value))
    }
}

impl GeoSelection {
    pub fn is_empty(&self) -> bool {
        self.countries.is_empty() && self.asns.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.countries.iter().map(Country::to_string).chain(self.asns.iter().map(Asn::to_string))
    }
}

impl fmt::Display for ListFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", printable(self.path.display()))?;
        if self.selection.is_empty() { Ok(()) } else { write!(f, " ({})", self.selection) }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, Condition { key, values }) in self.0.iter().enumerate() {
            f.write_str(if index > 0 { " and " } else { "" })?;
            match key {
                Key::Number(number) => write!(f, "column {number} = ")?,
                Key::Name(name) => write!(f, "{} = ", printable(name))?,
                Key::Under => f.write_str("under ")?,
            }
            f.write_str(&values.iter().map(|it| quoted(it)).collect::<Vec<_>>().join(" or "))?;
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for ListFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FileVisitor)
    }
}

struct FileVisitor;

impl<'de> de::Visitor<'de> for FileVisitor {
    type Value = ListFile;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a path, or a table such as { path = "a.csv", where = { 3 = "SE" } }"#)
    }

    fn visit_str<E>(self, path: &str) -> Result<ListFile, E> {
        Ok(ListFile { path: path.into(), selection: Selection::default() })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<ListFile, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            path: PathBuf,
            r#where: Option<BTreeMap<String, Value>>,
            under: Option<Value>,
        }

        let table = Table::deserialize(de::value::MapAccessDeserializer::new(map))?;
        let selection = Selection::new(table.r#where, table.under).map_err(de::Error::custom)?;
        Ok(ListFile { path: table.path, selection })
    }
}
