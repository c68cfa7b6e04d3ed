//! `stats`, and `top` in a pipe.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use ratelimit_tests::{Flood, Testbed};
use serde_json::{Value, json};

const CONFIG: &str = "
[default]
rate = '5/hour'

[[rule]]
name = 'chargen'
protocol = 'udp'
ports = [19]
action = 'drop'";

fn line<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    let found = text.lines().find(|line| line.trim().starts_with(start));
    found.unwrap_or_else(|| panic!("no {start} in {text}")).split_whitespace().collect()
}

#[test]
fn counts_by_interface_rule_and_reason() {
    let bed = Testbed::new();
    let second = bed.add_wire(1);
    bed.write_config(CONFIG);
    let _daemon = bed.start("eth1");
    bed.flood(&bed.udp("203.0.113.7").size(1000), Flood::of(25));
    let chargen = bed.udp("203.0.113.8").ports(4000, 19).size(100);
    second.deliver(|sender| Ok(sender.flood(&chargen, Flood::of(7))?.packets)).unwrap();

    let stats = bed.json("stats");
    let dropped = |parts: &str| -> Vec<_> {
        let pair = |it: &Value| json!([it["name"], it["dropped"]["packets"]]);
        stats[parts].as_array().unwrap().iter().map(pair).collect()
    };
    assert_eq!(dropped("interfaces"), [json!(["eth0", 20]), json!(["eth1", 7])]);
    assert_eq!(dropped("rules"), [json!(["chargen", 7]), json!(["default", 20])]);
    let amounts = |it: &Value| json!([it["packets"], it["bytes"]]);
    assert_eq!(amounts(&stats["reasons"]["rate"]), json!([20, 20_000]));
    assert_eq!(amounts(&stats["reasons"]["rule"]), json!([7, 700]));

    let text = bed.ok("stats");
    assert_eq!(line(&text, "rate")[..4], ["rate", "20", "20.0", "kB"]);
    assert!(text.contains("pps") && text.contains("bit/s") && !text.contains('\x1b'), "{text}");
}

#[test]
fn watching_gives_a_line_for_each_interval_until_nobody_reads() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 5/hour");
    let mut watch =
        bed.limiter().command("stats --watch --json").stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(100);
    let mut reports = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(reports.next().unwrap()["dropped"]["packets"], 0);

    bed.passes(&bed.udp("203.0.113.7"), 105);
    let rate = |report: &Value| report["dropped"]["packets_per_second"].as_f64().unwrap();
    let busy = reports.find(|report| rate(report) > 0.0).unwrap();
    let counted = rate(&busy) * busy["interval_seconds"].as_f64().unwrap();
    assert_eq!(busy["dropped"]["packets"], counted.round() as u64);
    let calm = reports.find(|report| rate(report) == 0.0 && report["dropped"]["packets"] == 100);
    assert!(calm.is_some(), "the rate does not return to zero");
    drop(reports);
    assert!(watch.wait().unwrap().success());
}

#[test]
fn top_in_a_pipe_is_a_table_that_agrees_with_stats() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 5/hour");
    for (source, count) in [("203.0.113.7", 8), ("2001:db8::1", 50), ("203.0.113.9", 2)] {
        bed.passes(&bed.udp(source), count);
    }
    let text = bed.ok("top");
    let rows: Vec<_> = text.lines().map(|it| it.split_whitespace().collect::<Vec<_>>()).collect();
    let expected = [
        ["SOURCE", "RULE", "DROPPED", "PASSED", "REASON"],
        ["2001:db8::/64", "default", "45", "5", "rate"],
        ["203.0.113.7", "default", "3", "5", "rate"],
        ["203.0.113.9", "default", "0", "2", "-"],
    ];
    assert_eq!(rows, expected);
    let counters = bed.counters();
    assert_eq!((counters.dropped, counters.passed), (48, 12));
}
