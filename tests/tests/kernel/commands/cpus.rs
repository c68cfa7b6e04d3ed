//! One budget over all CPUs.

use std::{sync::Barrier, time::Instant};

use ratelimit_tests::{Testbed, on_cpus};

use super::{attached, runs};

const SOURCES: u64 = 40;
const BUDGET: u64 = 500;

#[test]
fn two_cpus_share_each_budget_under_every_algorithm() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    let program = attached(&bed);
    let frames = (0..SOURCES).map(|host| bed.udp(&format!("203.0.113.{host}")).size(3000));
    let frames: Vec<_> = frames.map(|packet| packet.frame().unwrap()).collect();
    for limit in [
        "rate = '1/day'\nburst = 500",
        "rate = '1/day'\nburst = 500\nalgorithm = 'leaky-bucket'",
        "rate = '500/30days'\nalgorithm = 'fixed-window'",
        "rate = '500/30days'\nalgorithm = 'sliding-window'",
        "bandwidth = '8bit'\nbandwidth_burst = 1500000",
        "network = { ipv4 = 32, rate = '1/day', burst = 500 }",
        "total = { rate = '1/hour', burst = 20000 }",
    ] {
        bed.write_config(&format!("[default]\n{limit}"));
        bed.ok("reload");
        let (before, together) = (bed.counters(), Barrier::new(2));
        on_cpus(2, |_| {
            for frame in &frames {
                together.wait();
                runs(&program, frame, BUDGET);
            }
        });
        let counted = bed.counters().since(before);
        assert_eq!(counted.total(), 2 * SOURCES * BUDGET, "{limit}");
        // Two CPUs that reach for the last token together may both go without.
        let allowed = SOURCES * (BUDGET - 1)..=SOURCES * BUDGET;
        assert!(allowed.contains(&counted.passed), "{limit}: {counted:?}");
    }
}

/// A window of bytes always lasts a second, so its bound follows from the time that the test took.
#[test]
fn two_cpus_never_pass_too_many_bytes() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    let (program, frame) = (attached(&bed), bed.udp("203.0.113.7").size(1000).frame().unwrap());
    for algorithm in ["leaky-bucket", "fixed-window", "sliding-window"] {
        bed.ok(&format!("set --bandwidth 2MB/s --algorithm {algorithm}"));
        let (before, start) = (bed.counters(), Instant::now());
        on_cpus(2, |_| runs(&program, &frame, 20_000));
        let (seconds, passed) =
            (start.elapsed().as_secs_f64(), bed.counters().since(before).passed);
        let allowed = match algorithm {
            "leaky-bucket" => 1.0..=1.0 + 2000.0 * seconds,
            _ => 1999.0..=2000.0 * seconds.ceil(),
        };
        assert!(allowed.contains(&(passed as f64)), "{algorithm}: {passed} in {seconds} s");
    }
}
