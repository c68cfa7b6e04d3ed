//! Countries and autonomous systems, from databases in MaxMind's format.

use std::{collections::HashSet, io::Read, net::IpAddr, num::NonZeroU32, sync::Arc};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use ipnet::IpNet;
use maxminddb::{LookupResult, Reader, WithinOptions};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{
    model::AddressRange,
    value::{Asn, Country, Source, printable},
};

/// What the databases say about an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub country: Option<Country>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asn: Option<Asn>,
    /// Who runs the autonomous system.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_name: Option<String>,
}

impl Location {
    pub fn is_known(&self) -> bool {
        self.country.is_some() || self.asn.is_some()
    }

    /// The autonomous system's number and name.
    pub fn network(&self) -> Option<String> {
        let asn = self.asn?;
        Some(self.as_name.as_ref().map_or(asn.to_string(), |name| format!("{asn} {name}")))
    }
}

/// The databases of `geo_files`. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Geo(pub(super) Vec<Arc<Database>>);

impl Geo {
    /// Each part comes from the first database that has it.
    pub fn locate(&self, address: IpAddr) -> Location {
        let mut known = Location::default();
        // An IPv4 database refuses an IPv6 address, which is no fault here.
        let results = self.0.iter().filter_map(|it| it.0.lookup(address.to_canonical()).ok());
        for found in results.filter_map(|result| location(&result).ok()) {
            known.country = known.country.or(found.country);
            if known.asn.is_none() {
                (known.asn, known.as_name) = (found.asn, found.as_name);
            }
        }
        known
    }
}

pub(super) struct Database(Reader<Vec<u8>>);

/// What one database holds.
#[derive(Default)]
pub(super) struct Contents {
    pub networks: usize,
    pub countries: HashSet<Country>,
    pub asns: HashSet<Asn>,
    /// The networks that were asked for.
    pub wanted: Vec<(AddressRange, Option<Country>, Option<Asn>)>,
}

impl Database {
    pub fn read(mut input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        let remedy = "it is not a whole database in MaxMind's format; download it again, and take \
                      the .mmdb file out of any archive";
        Reader::from_source(bytes).map(Self).ok().context(remedy)
    }

    /// Walks all networks, and keeps those in any of `countries` or `asns`.
    pub fn scan(&self, countries: &HashSet<Country>, asns: &HashSet<Asn>) -> Result<Contents> {
        // A tree has one more leaf than it has nodes. Only shared or looping branches give more.
        let max_leaves = 16 * (self.0.metadata().node_count as usize + 1);
        let leaves = self.0.networks(WithinOptions::default().include_networks_without_data())?;
        // Many networks share one record, so each is decoded once.
        let mut records = HashMap::default();
        let mut contents = Contents::default();
        for (count, leaf) in leaves.enumerate() {
            ensure!(count < max_leaves, "its search tree is damaged; download it again");
            let leaf = leaf?;
            let Some(offset) = leaf.offset() else { continue };
            let (country, asn, is_wanted) = match records.get(&offset) {
                Some(known) => *known,
                None => {
                    let Location { country, asn, .. } = location(&leaf)?;
                    contents.countries.extend(country);
                    contents.asns.extend(asn);
                    let is_wanted = country.is_some_and(|it| countries.contains(&it))
                        || asn.is_some_and(|it| asns.contains(&it));
                    *records.entry(offset).or_insert((country, asn, is_wanted))
                }
            };
            contents.networks += 1;
            if is_wanted {
                let network = leaf.network()?;
                let source = Source::from(IpNet::new(network.ip(), network.prefix())?);
                contents.wanted.push((source.into(), country, asn));
            }
        }
        ensure!(
            !contents.countries.is_empty() || !contents.asns.is_empty(),
            "it has neither countries nor AS numbers; use a Country, City or ASN database"
        );
        Ok(contents)
    }
}

/// The keys that MaxMind, DB-IP, IPinfo and ip-location-db use.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record<'a> {
    #[serde(borrow)]
    country: Option<Field<'a>>,
    country_code: Option<&'a str>,
    #[serde(alias = "asn")]
    autonomous_system_number: Option<Field<'a>>,
    #[serde(alias = "as_name")]
    autonomous_system_organization: Option<&'a str>,
    /// IPinfo's ASN database has the AS's name here.
    name: Option<&'a str>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Field<'a> {
    Number(u32),
    Text(&'a str),
    Country { iso_code: &'a str },
    Other(IgnoredAny),
}

fn location(result: &LookupResult<Vec<u8>>) -> Result<Location> {
    let record: Record = result.decode()?.unwrap_or_default();
    let country = match record.country {
        Some(Field::Text(iso_code) | Field::Country { iso_code }) => Some(iso_code),
        _ => None,
    };
    let asn = match record.autonomous_system_number {
        Some(Field::Number(number)) => NonZeroU32::new(number).map(Asn),
        Some(Field::Text(text)) => text.parse().ok(),
        _ => None,
    };
    let as_name = record.autonomous_system_organization.or(record.name);
    Ok(Location {
        country: record.country_code.or(country).and_then(|code| code.parse().ok()),
        asn,
        as_name: as_name.filter(|_| asn.is_some()).map(printable),
    })
}
