//! The files in `examples/`, through the real commands.

use ratelimit_tests::{Framing, Limiter, TcpFlags, Testbed};

use super::FLOODER;

/// Built in, since an emulated guest has no checkout.
macro_rules! example {
    ($name:literal) => {
        include_str!(concat!("../../../../examples/", $name))
    };
}

#[test]
fn every_example_passes_check_and_loads() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    bed.write_file("cdn.txt", example!("cdn.txt"));
    for config in [
        example!("dns-server.toml"),
        example!("game-server-docker.toml"),
        example!("game-server.toml"),
        example!("sip-server.toml"),
        example!("udp-reflection.toml"),
        example!("web-behind-cdn.toml"),
        example!("web-server.toml"),
    ] {
        bed.write_config(config);
        bed.ok(&format!("check --config {}", Limiter::CONFIG));
        bed.ok("reload");
        let hello = bed.tcp("192.0.2.200", TcpFlags::Syn).ports(50_000, 22);
        assert_eq!(bed.passes(&hello, 1), 1, "SSH is shut by {config}");
    }
}

#[test]
fn the_reflection_example_holds_a_reflector_and_its_fragments() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config(example!("udp-reflection.toml"));
    let answer = bed.udp(FLOODER).ports(11_211, 9).size(4000);
    for fragment in answer.fragments(Framing::Ethernet, 1480).unwrap() {
        let before = bed.counters();
        bed.test_run(&fragment, 20_000);
        let counted = bed.counters().since(before);
        assert!(counted.dropped > counted.passed, "{counted:?}");
    }
}
