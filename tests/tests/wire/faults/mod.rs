//! What can go wrong on a host, each with traffic running.

mod clients;
mod clock;
mod crashes;
mod interfaces;
mod siege;
mod upgrades;

use ratelimit_tests::Testbed;

/// The sources in one of the tables of `list`.
fn listed(bed: &Testbed, table: &str) -> Vec<String> {
    let rows = bed.json("list")[table].as_array().unwrap().clone();
    rows.iter().map(|row| row["source"].as_str().unwrap().to_owned()).collect()
}
