//! Names that users choose stay text wherever they are shown.

use ratelimit_tests::{Outcome, Testbed};
use serde_json::Value;

use super::{METRICS, scrape};

const NAME: &str = r#"a"} 1 \n {x} %s $(id) <b> 规则"#;

#[test]
fn a_rules_name_comes_out_as_it_went_in() {
    let bed = Testbed::new();
    bed.write_config(&format!("[[rule]]\nname = '{NAME}'\nprotocol = 'udp'\nrate = '1/hour'"));
    let mut daemon = bed.start(&format!("--json --metrics {METRICS}"));
    bed.passes(&bed.udp("203.0.113.7"), 4);

    assert_eq!(bed.json("stats")["rules"][0]["name"], NAME);
    assert_eq!(bed.json("top")[0]["rule"], NAME);
    for command in ["stats", "top", "list", "explain 203.0.113.7"] {
        assert!(bed.ok(command).contains(NAME), "{command}");
    }
    let label = r#"rule="a\"} 1 \\n {x} %s $(id) <b> 规则""#;
    let series = format!(
        r#"ratelimit_packets_total{{interface="eth0",{label},verdict="dropped",reason="rate"}}"#
    );
    assert_eq!(scrape(&bed)[&series], 3);

    daemon.wait_for_log("over its limit");
    let message = |line| serde_json::from_str::<Value>(line).unwrap()["message"].clone();
    let expected = format!("203.0.113.7 is over its limit in rule {NAME}");
    assert!(daemon.log().lines().any(|line| message(line) == expected));
}

#[test]
fn control_characters_reach_neither_the_terminal_nor_the_log() {
    let bed = Testbed::new();
    let (file, in_toml) = ("a\x1b[2J\nFORGED.txt", r"a\u001b[2J\nFORGED.txt");
    bed.write_file(file, "203.0.113.7\n");
    let mut daemon = bed.start_with_config(&format!("[deny]\nfiles = [\"{in_toml}\"]"));
    let mut shown = ["list", "reload", "explain 203.0.113.7"].map(|it| bed.ok(it)).to_vec();

    let tagged = Outcome::of(bed.limiter().command("deny 203.0.113.8 --tag").arg(file));
    tagged.assert_fails(2, &["control characters"]);
    bed.write_config(&format!("[[rule]]\nname = \"{in_toml}\"\naction = 'drop'"));
    let named = bed.run("reload");
    named.assert_fails(1, &["control characters"]);
    daemon.wait_for_log("reload failed");

    assert!(daemon.log().lines().all(|line| !line.starts_with("FORGED")));
    shown.extend([tagged.stderr, named.stderr, daemon.log()]);
    for text in shown {
        assert!(text.contains("FORGED") && !text.contains('\x1b'), "{text:?}");
    }
}
