//! What operators see: counters, metrics and the log.

mod endpoint;
mod logs;
mod metrics;
mod stats;
mod text;

use std::collections::BTreeMap;

use ratelimit_tests::Testbed;

/// On the lab host's own loopback interface.
const METRICS: &str = "127.0.0.1:9464";

/// Each series, as it is written, with its value.
#[track_caller]
fn scrape(bed: &Testbed) -> BTreeMap<String, u64> {
    let page = bed.server.get(METRICS, "/metrics").unwrap();
    assert_eq!(page.code, 200, "{page:?}");
    let mut all = BTreeMap::new();
    for line in page.body.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert_eq!(all.insert(series.to_owned(), value.parse().unwrap()), None, "{series} twice");
    }
    all
}
