//! Countries and autonomous systems.

use proptest::prelude::*;
use ratelimit_testing::{assert_refused, geo_database, parsed, seeded};

use super::{Site, shown};
use crate::lists::{Loaded, Location, Occasion};

const COUNTRIES: [(&str, &str); 4] = [
    ("192.0.2.0/25", "SE"),
    ("192.0.2.128/25", "NO"),
    ("198.51.100.0/24", "SE"),
    ("2001:db8::/48", "SE"),
];

fn site(config: &str) -> Site {
    let mut site = Site::with("203.0.113.200");
    site.write("country.mmdb", geo_database(&COUNTRIES));
    let networks = [("192.0.2.0/24", "AS64500 Example\x1b Net"), ("203.0.113.0/25", "AS64501 B")];
    site.write("asn.mmdb", geo_database(&networks));
    site.config = format!("geo_files = ['country.mmdb', 'asn.mmdb']\n{config}");
    site
}

#[test]
fn countries_and_networks_become_lists() {
    let mut site = site(
        "allow.asns = ['AS64501']
         deny = { countries = ['se'], files = ['bad.txt'] }
         rule = [{ name = 'a', rate = 1, from = ['::2'], countries = ['NO'], asns = [64501] }]",
    );
    site.host.addresses = vec![parsed("198.51.100.1")];
    let Loaded { lists, geo, reports, .. } = site.start();
    assert_eq!(shown(&lists.allow[0]), "203.0.113.0/25");
    assert_eq!(shown(&lists.deny[1]), "192.0.2.0/25 2001:db8::/48");
    assert_eq!(shown(&lists.from[0].1), "192.0.2.128/25 203.0.113.0/25 ::2");
    assert!(reports[4].to_string().starts_with("deny SE: 3 entries, 1 left out; 128 IPv4"));

    let (country, asn) = (Some(parsed("NO")), Some(parsed("64500")));
    let as_name = Some(r"Example\u{1b} Net".into());
    assert_eq!(geo.locate(parsed("::ffff:192.0.2.200")), Location { country, asn, as_name });
    assert_eq!(geo.locate(parsed("2001:db9::1")), Location::default());
}

#[test]
fn mistakes_are_named() {
    for (config, cause) in [
        ("deny.countries = ['UK']", r#"unknown code "UK""#),
        ("deny.countries = ['Sweden']", "config.toml:2: \"Sweden\" is not a country code"),
        ("deny.asns = [0]", "not an AS number"),
        ("rule = [{ name = 'a', rate = 1, countries = [] }]", "countries is empty"),
        ("default = { rate = 1, asns = [1] }", "does not belong in [default]"),
    ] {
        assert_refused(site(config).load(Occasion::Check), &[cause]);
    }
    let mut site = site("");
    for (config, cause) in [
        ("deny.countries = ['SE']", "config.toml:1: countries needs a database"),
        ("rule = [{ name = 'a', rate = 1, asns = [1] }]", "asns needs a database"),
        ("geo_files = ['asn.mmdb']\ndeny.countries = ['SE']", "none of geo_files has countries"),
        ("geo_files = ['country.mmdb']\ndeny.asns = [1]", "none of geo_files has AS numbers"),
        ("geo_files = ['absent.mmdb']", "absent.mmdb: No such file"),
        ("geo_files = ['bad.txt']", "bad.txt: it is not a whole database"),
    ] {
        site.config = config.into();
        assert_refused(site.load(Occasion::Check), &[cause]);
    }
}

#[test]
fn a_code_without_networks_is_a_warning() {
    let reports = site("deny = { countries = ['SE', 'AQ'], asns = [64999] }").start().reports;
    assert!(reports[2].warnings().eq(["geo_files have no network of AQ, AS64999"]));
}

#[test]
fn a_database_that_was_cut_off_gives_way_to_its_last_good_copy() {
    let site = site("deny.countries = ['NO']");
    site.start();
    site.write("country.mmdb", &geo_database(&COUNTRIES)[..500]);
    let loaded = site.start();
    assert_eq!(shown(&loaded.lists.deny[0]), "192.0.2.128/25");
    assert!(loaded.reports[0].state.fallback.is_some());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_database_is_read_or_refused(at in any::<prop::sample::Index>(), byte: u8) {
        let (site, mut bytes) = (site("deny.countries = ['SE']"), geo_database(&COUNTRIES));
        *at.get_mut(&mut bytes) = byte;
        site.write("country.mmdb", bytes);
        if let Err(error) = site.load(Occasion::Check) {
            prop_assert!(error.to_string().contains("country.mmdb: "), "{error}");
        }
    }
}
