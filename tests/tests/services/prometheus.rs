//! A real Prometheus scrapes the daemon, and runs every query that is shipped for it.

use std::{collections::BTreeSet, fs, path::PathBuf};

use ratelimit_tests::{Flood, Host, Outcome, Process, Sources, Testbed, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

// On the lab host's own loopback interface.
const METRICS: &str = "127.0.0.1:9464";
const API: &str = "127.0.0.1:9090";

const ODD_NAME: &str = r#"dns "β" \n"#;
const RULES: &str = r#"
[default]
rate = "100/s"
new_sources = "100/s"

[[rule]]
name = 'dns "β" \n'
protocol = "udp"
ports = [53]
rate = "100/s"
total = { rate = "200/s" }

[[rule]]
name = "trial"
protocol = "udp"
ports = [123]
rate = "1/s"
dry_run = true

[[rule]]
name = "ssh"
protocol = "udp"
ports = [22]
rate = "1/s"
ban = { after = 5, within = "1m", for = "1h" }
"#;

fn shipped(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../monitoring").join(name)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

struct Prometheus {
    host: Host,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    fn start(host: &Host) -> Self {
        let folder = TempDir::new().unwrap();
        // JSON is YAML.
        let config = json!({
            "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
            "rule_files": [shipped("alerts.yml")],
            "scrape_configs": [{ "job_name": "any", "static_configs": [{ "targets": [METRICS] }] }],
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let mut command = host.command("prometheus");
        command.arg("--config.file").arg(folder.path().join("config.yml"));
        command.arg("--storage.tsdb.path").arg(folder.path().join("data"));
        command.args(["--web.listen-address", API]);
        let mut process = Process::spawn(command).unwrap();
        process
            .wait_ready(|_| Ok(host.get(API, "/-/ready").is_ok_and(|it| it.code == 200)))
            .unwrap();
        Self { host: host.clone(), _process: process, _folder: folder }
    }

    #[track_caller]
    fn ask(&self, path: &str, argument: &str) -> Value {
        let escaped: String = argument.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let page = self.host.get(API, &format!("/api/v1/{path}{escaped}")).unwrap();
        assert_eq!(page.code, 200, "{argument}: {}", page.body);
        serde_json::from_str::<Value>(&page.body).unwrap()["data"].take()
    }

    fn values(&self, query: &str) -> Vec<f64> {
        let value = |sample: &Value| sample["value"][1].as_str().unwrap().parse().unwrap();
        items(&self.ask("query?query=", query)["result"]).map(value).collect()
    }

    /// The names of the alerts whose condition holds, and of the others.
    fn alerts(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let (groups, mut names) = (self.ask("rules", ""), <(BTreeSet<_>, BTreeSet<_>)>::default());
        for rule in items(&groups["groups"]).flat_map(|group| items(&group["rules"])) {
            assert!(
                rule["health"] != "err" && !rule.to_string().contains("error expanding"),
                "{rule}"
            );
            let set = if rule["state"] == "inactive" { &mut names.1 } else { &mut names.0 };
            set.insert(rule["name"].as_str().unwrap().to_owned());
        }
        names
    }
}

/// As Grafana fills the variables in.
fn filled(query: &Value) -> String {
    let query = query.as_str().unwrap().replace("$__rate_interval", "1m");
    query.replace("$instance", METRICS).replace("$interface", "eth0")
}

/// A third of a second of every kind of trouble.
fn attack(bed: &Testbed, round: u8) {
    let spoofed = Sources::Random { seed: round % 16, times: 1 };
    for (source, port, sources) in [
        ("203.0.113.1", 53, Sources::Cycle(20)),
        ("203.0.113.100", 123, Sources::One),
        ("203.0.113.101", 22, Sources::One),
        ("203.0.113.102", 9, spoofed),
    ] {
        let packet = bed.udp(source).ports(4000, port);
        bed.flood(&packet, Flood::of(2000).rate(24_000).sources(sources));
    }
}

#[test]
fn promtool_accepts_the_metrics_and_the_alerts() {
    let bed = Testbed::new();
    bed.write_config(RULES);
    let _daemon = bed.start(&format!("--metrics {METRICS}"));
    attack(&bed, 0);
    let page = tempfile::NamedTempFile::new().unwrap();
    fs::write(&page, bed.server.get(METRICS, "/metrics").unwrap().body).unwrap();
    let promtool = || bed.server.command("promtool");
    let metrics = Outcome::of(promtool().args(["check", "metrics"]).stdin(page.reopen().unwrap()));
    assert_eq!((metrics.code, metrics.stderr.trim()), (0, ""));
    let rules = Outcome::of(promtool().args(["check", "rules"]).arg(shipped("alerts.yml")));
    assert_eq!(rules.code, 0, "{rules:?}");
}

#[test]
fn every_panel_shows_an_attack_and_every_alert_its_trouble() {
    let bed = Testbed::new();
    bed.write_config(RULES);
    let flags = format!("--metrics {METRICS}");
    let mut daemon = bed.start(&flags);
    let prometheus = Prometheus::start(&bed.server);
    eventually("scrapes", || prometheus.values("count_over_time(up[1m]) > 3").len() == 1);
    // One scrape that takes over half a second counts as the daemon being down.
    let mut untested = BTreeSet::new();
    eventually("a sound daemon to raise no alert", || {
        let active;
        (active, untested) = prometheus.alerts();
        active.is_empty() && prometheus.values("up") == [1.0]
    });
    let mut raised = |name: &str| {
        let active = prometheus.alerts().0.contains(name);
        untested.retain(|it| !(active && it == name));
        active
    };

    let mut round = 0u8;
    let mut under_attack = |what: &str, done: &mut dyn FnMut() -> bool| {
        eventually(what, || {
            done() || {
                round = round.wrapping_add(1);
                attack(&bed, round);
                false
            }
        });
    };
    let dashboard: Value =
        serde_json::from_slice(&fs::read(shipped("dashboard.json")).unwrap()).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let queries: Vec<_> = targets.map(|target| filled(&target["expr"])).collect();
    assert!(queries.len() >= items(&dashboard["panels"]).count().max(1));
    for query in queries {
        under_attack(&query, &mut || prometheus.values(&query).iter().any(|&value| value > 0.0));
    }
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let call = filled(&variable["query"]);
        let arguments = call.strip_prefix("label_values(").and_then(|it| it.strip_suffix(')'));
        let (series, label) = arguments.unwrap().rsplit_once(", ").unwrap();
        let values = prometheus.ask(&format!("label/{label}/values?match[]="), series);
        assert_eq!(values, json!([filled(&json!(format!("${label}")))]));
    }
    for name in ["RatelimitFlood", "RatelimitTotalReached", "RatelimitDroppingMost"] {
        under_attack(name, &mut || raised(name));
    }
    assert!(items(&prometheus.ask("label/rule/values", "")).any(|name| name == ODD_NAME));
    let dropped = r#"sum(ratelimit_packets_total{verdict="dropped"})"#;
    eventually("stats to agree", || prometheus.values(dropped) == [bed.counters().dropped as f64]);

    bed.ok("detach");
    eventually("the detachment's alert", || raised("RatelimitNotAttached"));
    daemon.stop();
    eventually("the stop's alert", || raised("RatelimitDown"));
    bed.server.run(|| Ok(fs::create_dir_all("/var/lib/ratelimit/default")?)).unwrap();
    bed.server.write("/var/lib/ratelimit/default/changes.json", "damaged").unwrap();
    let _daemon = bed.start(&format!("{flags} --dry-run"));
    for name in ["RatelimitNotEnforcing", "RatelimitWarnings"] {
        eventually(name, || raised(name));
    }
    assert_eq!(untested, BTreeSet::new());
}
