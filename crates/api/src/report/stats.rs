//! The counters, summed by interface, rule and reason.

use std::{collections::BTreeMap, ops::AddAssign, sync::Arc};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    #[serde(flatten)]
    pub all: Verdicts,
    /// Packets that matched no rule, such as those of allowed and denied sources, are not in here.
    pub rules: Vec<Part>,
    pub interfaces: Vec<Part>,
    /// At least so many drops, also of a dry run, have hit established TCP connections.
    #[serde(default)]
    pub established_drops: u64,
    /// The rates are averages over this time.
    pub interval_seconds: f64,
}

/// One rule or interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    #[serde(flatten)]
    pub verdicts: Verdicts,
    /// A rule's share of [`Stats::established_drops`]. An interface has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub established_drops: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdicts {
    pub passed: Count,
    pub dropped: Count,
    pub would_drop: Count,
    /// Adds up to `dropped`.
    pub reasons: BTreeMap<String, Count>,
    /// Adds up to `would_drop`.
    pub would_drop_reasons: BTreeMap<String, Count>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
    pub packets_per_second: f64,
    pub bytes_per_second: f64,
}

impl Stats {
    /// Starts with these rules and interfaces, so that they are listed in this order even if they
    /// have counted nothing.
    pub fn new<'a>(
        rules: impl IntoIterator<Item = &'a String>,
        interfaces: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        Self {
            rules: rules.into_iter().map(|name| Part::new(name)).collect(),
            interfaces: interfaces.into_iter().map(|name| Part::new(name)).collect(),
            ..Self::default()
        }
    }

    /// `drops` is by rule, with `None` for denied and banned sources.
    pub fn with_established_drops(mut self, drops: Vec<(Option<Arc<str>>, u64)>) -> Self {
        self.established_drops = drops.iter().map(|(_, count)| count).sum();
        for part in &mut self.rules {
            let own = drops.iter().find(|(rule, _)| rule.as_deref() == Some(&part.name));
            part.established_drops = Some(own.map_or(0, |(_, count)| *count));
        }
        self
    }
}

impl Part {
    fn new(name: &str) -> Self {
        Self { name: name.to_owned(), verdicts: Verdicts::default(), established_drops: None }
    }

    /// Adds the part if it is not there yet.
    pub fn named<'a>(parts: &'a mut Vec<Self>, name: &str) -> &'a mut Verdicts {
        let position = parts.iter().position(|part| part.name == name).unwrap_or_else(|| {
            parts.push(Self::new(name));
            parts.len() - 1
        });
        &mut parts[position].verdicts
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.packets_per_second += other.packets_per_second;
        self.bytes_per_second += other.bytes_per_second;
    }
}
