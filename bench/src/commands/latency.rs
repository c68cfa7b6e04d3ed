//! How long each command takes, from starting its process until that ends.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use ratelimit::control::{Client, Request};
use ratelimit::places::Instance;
use ratelimit::report::{Overview, Selection};
use ratelimit_lab::Limiter;

use super::figures::{Figures, milliseconds};
use crate::fixtures::METRICS;
use crate::options::Options;
use crate::report::median;
use crate::server::Server;

/// A name, the arguments, and the target in milliseconds. `#` is the round, so each changes something.
const COMMANDS: [(&str, &str, Option<f64>); 13] = [
    ("status", "status", None),
    ("stats", "stats", Some(20.0)),
    ("top", "top", Some(200.0)),
    ("list", "list", None),
    ("explain", "explain 203.0.113.7", None),
    ("set", "set --rule other-0 --rate 2#", Some(50.0)),
    ("set SOURCE", "set 203.0.113.# --rate 50", Some(50.0)),
    ("allow", "allow 192.0.2.#", Some(50.0)),
    ("deny", "deny 198.51.100.#", Some(50.0)),
    ("unset", "unset 198.51.100.#", None),
    ("reload", "reload", None),
    ("check", "check --config CONFIG", None),
    ("doctor", "doctor eth0", None),
];

pub fn measure(
    figures: &mut Figures,
    state: &str,
    server: &Server,
    options: &Options,
) -> Result<()> {
    let rounds = 1..=options.effort(9, 3);
    let mut time = |name: &str, target, work: &dyn Fn(u32) -> Result<String>| {
        let samples = rounds.clone().map(|round| milliseconds(|| work(round)));
        let time = samples.collect::<Result<Vec<_>>>().map(|samples| median(&samples));
        figures.add(&format!("{state}: {name}"), time, "ms", target)
    };
    for (name, arguments, target) in COMMANDS {
        let arguments = arguments.replace("CONFIG", Limiter::CONFIG);
        time(name, target, &|n| server.limiter.text(&arguments.replace('#', &n.to_string())))?;
    }
    time("scrape", Some(20.0), &|_| scrape(server))?;
    let frames = rounds.map(|_| {
        // Sooner, the daemon would answer from its last scan.
        sleep(Duration::from_millis(500));
        milliseconds(|| frame(server))
    });
    let time = frames.collect::<Result<Vec<_>>>().map(|samples| median(&samples));
    figures.add(&format!("{state}: full-screen top, a frame"), time, "ms", Some(200.0))?;
    server.limiter.text("unset --all").map(drop)
}

pub fn scrape(server: &Server) -> Result<String> {
    let page = server.host().get(METRICS, "/metrics")?;
    ensure!(page.body.contains("ratelimit_packets_total"), "the scrape has no counters: {page:?}");
    Ok(page.body)
}

/// What the full-screen `top` asks for each frame.
pub fn frame(server: &Server) -> Result<Overview> {
    let client = Client::new(&Instance::DEFAULT.parse().map_err(anyhow::Error::msg)?);
    server.host().run(|| client.ask(&Request::Overview(Selection::default())))
}
