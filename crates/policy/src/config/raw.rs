//! The file as it is written.

use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use super::{FleetConfig, ListFile};
use crate::{
    model::{Action, Limit, Protocol},
    value::{
        Algorithm, Asn, Bandwidth, Burst, ByteSize, Country, Mode, Ports, Rate, RuleName, Source,
        Span,
    },
};

/// An optional value with its position in the file.
pub type Key<T> = Option<Spanned<T>>;

pub fn value<T: Clone>(key: &Key<T>) -> Option<T> {
    key.as_ref().map(|value| value.get_ref().clone())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub interfaces: Vec<Spanned<String>>,
    pub mode: Mode,
    pub metrics: Key<String>,
    pub group: Option<String>,
    pub max_sources: Key<i64>,
    pub new_sources: Option<NewSources>,
    pub dry_run: bool,
    pub exempt_own_connections: Option<bool>,
    pub geo_files: Vec<PathBuf>,
    pub nat64_prefixes: Vec<Spanned<Source>>,
    pub default: Key<RuleTable>,
    pub rule: Vec<Spanned<RuleTable>>,
    pub r#override: Vec<Spanned<OverrideTable>>,
    pub allow: ListTable,
    pub deny: ListTable,
    pub fleet: Key<FleetConfig>,
}

/// A `[[rule]]` or `[default]`. The limit's keys are not a flattened struct, because serde would
/// lose their positions and let unknown keys through.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleTable {
    pub name: Key<RuleName>,
    pub protocol: Key<Protocol>,
    pub ports: Key<Vec<Ports>>,
    pub source_ports: Key<Vec<Ports>>,
    pub from: Key<Vec<Source>>,
    pub from_files: Key<Vec<ListFile>>,
    pub countries: Key<Vec<Country>>,
    pub asns: Key<Vec<Asn>>,
    pub to: Key<Vec<Source>>,
    pub syn: Key<bool>,
    pub established: Key<bool>,
    pub fragment: Key<bool>,
    pub action: Key<Action>,
    pub rate: Key<Rate>,
    pub burst: Key<Burst>,
    pub bandwidth: Key<Bandwidth>,
    pub bandwidth_burst: Key<ByteSize>,
    pub algorithm: Key<Algorithm>,
    pub per: Key<Per>,
    pub network: Key<Network>,
    pub total: Key<Total>,
    pub ban: Key<BanTable>,
    pub new_sources: Key<NewSources>,
    #[serde(default)]
    pub dry_run: bool,
}

impl RuleTable {
    pub fn limit(&self) -> Limit {
        Limit {
            rate: value(&self.rate),
            burst: value(&self.burst),
            bandwidth: value(&self.bandwidth),
            bandwidth_burst: value(&self.bandwidth_burst),
            algorithm: value(&self.algorithm),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { ipv4 = 32, ipv6 = 64 }")]
pub struct Per {
    pub ipv4: Key<i64>,
    pub ipv6: Key<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { ipv4 = 24, rate = "800/s" }"#)]
pub struct Network {
    pub ipv4: Key<i64>,
    pub ipv6: Key<i64>,
    pub rate: Rate,
    pub burst: Option<Burst>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { rate = "200k/s" }"#)]
pub struct Total {
    pub rate: Rate,
    pub burst: Option<Burst>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = r#"a table such as { after = 1000, within = "10s", for = "5m" }"#)]
pub struct BanTable {
    pub after: Spanned<i64>,
    pub within: Spanned<Span>,
    pub r#for: Span,
    #[serde(default)]
    pub fleet: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[override]] table")]
pub struct OverrideTable {
    pub source: Source,
    pub rule: Key<RuleName>,
    pub rate: Option<Rate>,
    pub burst: Option<Burst>,
    pub bandwidth: Option<Bandwidth>,
    pub bandwidth_burst: Option<ByteSize>,
    pub algorithm: Option<Algorithm>,
}

impl OverrideTable {
    pub fn limit(&self) -> Limit {
        let Self { rate, burst, bandwidth, bandwidth_burst, algorithm, .. } = *self;
        Limit { rate, burst, bandwidth, bandwidth_burst, algorithm }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with sources, files, countries or asns")]
pub struct ListTable {
    pub sources: Vec<Source>,
    pub files: Vec<ListFile>,
    pub countries: Key<Vec<Country>>,
    pub asns: Key<Vec<Asn>>,
}

/// A rate, or `None` for "unlimited".
#[derive(Clone, Copy)]
pub struct NewSources(pub Option<Rate>);

impl std::str::FromStr for NewSources {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self(None));
        }
        let rate = text.parse().map_err(|error| anyhow::anyhow!("{error} (or \"unlimited\")"))?;
        Ok(Self(Some(rate)))
    }
}

impl<'de> Deserialize<'de> for NewSources {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(crate::value::TextVisitor::expecting("a rate or \"unlimited\""))
    }
}
