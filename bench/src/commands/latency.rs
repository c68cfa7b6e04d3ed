//! How long each command takes, from starting its process until that ends.

use std::thread::sleep;

use anyhow::Result;
use ratelimit_lab::{Family, Limiter};

use super::subject::Subject;
use super::watching::{BETWEEN_FRAMES, frame, scrape};
use crate::options::Options;
use crate::report::{Figures, milliseconds};

/// A name, the arguments, and the target in milliseconds. `#` is the round, so that each changes
/// something, and `@` the start of an address.
type Timed = (&'static str, &'static str, Option<f64>);

const QUICK: [Timed; 10] = [
    ("status", "status", None),
    ("stats", "stats", Some(20.0)),
    ("list", "list", None),
    ("explain", "explain @7", None),
    ("set", "set --rule other-0 --rate 2#", Some(50.0)),
    ("set SOURCE", "set @1# --rate 50", Some(50.0)),
    ("allow", "allow @2#", Some(50.0)),
    ("deny", "deny @10#", Some(50.0)),
    ("unset", "unset @10#", Some(50.0)),
    ("doctor", "doctor eth0", None),
];
const READING_LISTS: [Timed; 2] =
    [("reload", "reload", None), ("check", "check --config CONFIG", None)];
/// These end only when there is traffic.
const TAPS: [Timed; 2] = [
    ("capture of 1,000 packets", "capture -w /dev/null -c 1000", None),
    ("suggest, watching for 1 s", "suggest --for 1s", None),
];

pub fn measure(
    figures: &mut Figures,
    state: &str,
    subject: &Subject,
    options: &Options,
) -> Result<()> {
    let (server, many, few) = (&subject.server, options.effort(9, 3), 3);
    time_commands(figures, state, subject, &QUICK, many)?;
    time_commands(figures, state, subject, &READING_LISTS, few)?;
    let scrapes = (0..many).map(|_| milliseconds(|| scrape(server)));
    figures.add_time(&format!("{state}: scrape"), scrapes, Some(20.0))?;

    let (scans, target) = if subject.has_usual_table() { (many, Some(200.0)) } else { (few, None) };
    time_commands(figures, state, subject, &[("top", "top", target)], scans)?;
    let frames = (0..scans).map(|_| {
        sleep(BETWEEN_FRAMES);
        milliseconds(|| frame(server))
    });
    figures.add_time(&format!("{state}: full-screen top, a frame"), frames, target)?;
    server.limiter.text("unset --all").map(drop)
}

pub fn measure_taps(
    figures: &mut Figures,
    state: &str,
    subject: &Subject,
    options: &Options,
) -> Result<()> {
    time_commands(figures, state, subject, &TAPS, options.effort(3, 1))
}

fn time_commands(
    figures: &mut Figures,
    state: &str,
    subject: &Subject,
    commands: &[Timed],
    rounds: u32,
) -> Result<()> {
    let network = if subject.family == Family::V4 { "203.0.113." } else { "2001:db8:ffff::" };
    commands.iter().try_for_each(|&(name, arguments, target)| {
        let arguments = arguments.replace("CONFIG", Limiter::CONFIG).replace('@', network);
        let samples = (1..=rounds).map(|round| {
            let arguments = arguments.replace('#', &round.to_string());
            milliseconds(|| subject.server.limiter.text(&arguments))
        });
        figures.add_time(&format!("{state}: {name}"), samples, target)
    })
}
