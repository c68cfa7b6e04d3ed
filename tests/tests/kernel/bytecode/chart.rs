//! Draws the picture in docs/algorithms.md from the program's verdicts.

use std::{fmt::Write, fs};

use super::rig::{MILLISECOND, Rig, udp};

const COMMITTED: &str = include_str!("../../../../docs/algorithms.svg");
const ALGORITHMS: [&str; 4] = ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window"];
const SECONDS: u64 = 7;
const LEFT: u64 = 140;
const PIXELS_PER_SECOND: u64 = 100;
const TOP: u64 = 50;
const ROW: u64 = 100;
const DOT: u64 = 6;

/// Milliseconds and packets: one packet, a burst on either side of a second, then twice the rate.
fn traffic() -> impl Iterator<Item = (u64, u64)> {
    [(0, 1), (900, 12), (1200, 12)].into_iter().chain((3000..7000).step_by(50).map(|at| (at, 1)))
}

fn x(millis: u64) -> u64 {
    LEFT + millis * PIXELS_PER_SECOND / 1000
}

fn text(svg: &mut String, x: u64, y: u64, anchor: &str, words: &str) {
    writeln!(svg, r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#).unwrap();
}

fn dot(svg: &mut String, x: u64, y: u64, passed: bool) {
    let class = if passed { "passed" } else { "dropped" };
    writeln!(svg, r#"<circle class="{class}" cx="{x}" cy="{y}" r="2.2"/>"#).unwrap();
}

fn frame() -> String {
    let (width, bottom) = (x(SECONDS * 1000) + 20, TOP + ROW * ALGORITHMS.len() as u64);
    let height = bottom + 30;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">
<style>.passed{{fill:#0b62c4}} .dropped{{fill:none;stroke:#e8833a;stroke-width:.8}} path{{stroke:#e2e2e2}}</style>
<rect width="100%" height="100%" fill="#fff"/>
"##
    );
    for second in 0..=SECONDS {
        writeln!(svg, r#"<path d="M{} {TOP}V{bottom}"/>"#, x(second * 1000)).unwrap();
        text(&mut svg, x(second * 1000), bottom + 20, "middle", &format!("{second} s"));
    }
    text(&mut svg, x(1050), TOP - 10, "middle", "two bursts of 12");
    text(&mut svg, x(5000), TOP - 10, "middle", "a steady 20 a second");
    for (y, passed, label) in [(16, true, "passed"), (34, false, "dropped")] {
        dot(&mut svg, 14, y, passed);
        text(&mut svg, 24, y + 4, "start", label);
    }
    svg
}

fn picture() -> String {
    let (mut rig, mut svg) = (Rig::new(""), frame());
    for (algorithm, row) in ALGORITHMS.into_iter().zip(1..) {
        rig.reload(&format!("[default]\nrate = '10/s'\nalgorithm = '{algorithm}'"));
        let start = rig.now.next_multiple_of(10_000 * MILLISECOND);
        let (floor, mut bursts, mut steady) = (TOP + row * ROW - 10, 0, 0);
        for (at, packets) in traffic() {
            rig.now = start + at * MILLISECOND;
            for level in 0..packets {
                let passed = rig.passes(&udp("203.0.113.7"), 1);
                *if at < 3000 { &mut bursts } else { &mut steady } += passed;
                dot(&mut svg, x(at), floor - level * DOT, passed == 1);
            }
        }
        text(&mut svg, 10, floor - 20, "start", algorithm);
        text(&mut svg, x(1400), floor - 20, "start", &format!("{bursts} of 25 pass"));
        text(&mut svg, x(5000), floor - 20, "middle", &format!("{steady} of 80 pass"));
    }
    svg + "</svg>\n"
}

#[test]
fn the_picture_in_the_manual_shows_todays_verdicts() {
    let picture = picture();
    if picture != COMMITTED {
        let file = tempfile::Builder::new().suffix(".svg").tempfile().unwrap();
        let path = file.into_temp_path().keep().unwrap();
        fs::write(&path, picture).unwrap();
        panic!("docs/algorithms.svg is out of date; replace it with {}", path.display());
    }
}
