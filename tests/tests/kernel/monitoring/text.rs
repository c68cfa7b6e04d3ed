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
        assert!(!text.contains("\nFORGED"), "{text:?}");
    }
}

#[test]
fn line_separators_and_direction_overrides_are_kept_but_shown_escaped() {
    const TEXT: &str = "a\u{2028}\u{2029}\u{202e}\u{2067}MARK";
    let bed = Testbed::new();
    // Not through `run`, which would split the arguments at the separators.
    let run = |line: &str| Outcome::of(bed.limiter().command("").args(line.split(' ')));
    let config = format!(
        "deny.files = ['{TEXT}']\n[[rule]]\nname = '{TEXT}'\nprotocol = 'udp'\nrate = '1/hour'"
    );
    let mut shown = Vec::new();
    for (flags, source) in [("", "203.0.113.7"), ("--json", "203.0.113.8")] {
        bed.write_file(TEXT, "192.0.2.1\n");
        bed.write_config(&config);
        let mut daemon = bed.start(flags);
        bed.passes(&bed.udp(source), 4);
        daemon.wait_for_log("over its limit");
        // In the second round, the tag also comes from the stored changes.
        let deny = format!("deny 198.51.100.{} --tag {TEXT}", flags.len());
        for line in [&deny, "list", "stats", "top", "reload", &format!("explain {source}")] {
            shown.extend([run(line).stdout, run(&format!("{line} --json")).stdout]);
        }
        let list = bed.json("list");
        assert_eq!([&list["entries"][0]["tag"], &list["rules"][0]["name"]], [TEXT; 2]);

        bed.write_file(TEXT, format!("192.0.2.1\nx{}\n", &TEXT[7..]));
        shown.push(run("reload").stderr);
        bed.write_config(&format!("{config}\n'{TEXT}' = 1"));
        shown.push(run("reload").stderr);
        if !flags.is_empty() {
            assert_eq!(run(&format!("unset 198.51.100.0 --tag {TEXT}")).code, 0);
        }
        daemon.stop();
        shown.push(daemon.log());
    }
    let wrong = [TEXT, &format!("deny {TEXT}"), &format!("deny --{TEXT}")];
    shown.extend(wrong.map(|line| run(line).stderr));
    shown.push(run(&format!("check --config /{TEXT}")).stderr);
    for text in shown {
        let raw = text.contains(|c: char| !c.is_ascii() && TEXT.contains(c));
        assert!(text.contains("MARK") && !raw, "{text:?}");
    }
}
