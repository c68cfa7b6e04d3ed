//! The examples and `suggest`, with a real web server and real clients.

use std::fs;

use ratelimit_tests::*;

use crate::tcpdump::Tcpdump;

const LARGE: usize = 10 << 20;
const FILES: usize = 60;

struct Site<'a> {
    bed: &'a Testbed,
    scratch: Scratch,
    _nginx: Process,
}

impl<'a> Site<'a> {
    fn start(bed: &'a Testbed, ports: &[u16]) -> Self {
        let scratch = Scratch::default();
        let root = scratch.path("");
        fs::write(scratch.path("large"), vec![0; LARGE]).unwrap();
        (1..=FILES).for_each(|n| fs::write(scratch.path(&n.to_string()), [0; 30_000]).unwrap());
        let listen = ports.iter().map(|port| format!("listen [::]:{port} ipv6only=off;"));
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {root}{kind};"));
        let config = format!(
            "daemon off; master_process off; user root; pid {root}pid; events {{}}
             http {{ access_log off; client_max_body_size 0; {}
                     server {{ {} root {root}; dav_methods PUT; }} }}",
            folders.concat(),
            listen.collect::<String>(),
        );
        fs::write(scratch.path("nginx.conf"), config).unwrap();
        let mut command = bed.server.command("nginx");
        command.args(["-e", "stderr", "-c", &scratch.path("nginx.conf")]);
        let mut nginx = Process::spawn(command).unwrap();
        nginx.wait_ready(|_| Ok(fs::exists(scratch.path("pid"))?)).unwrap();
        Self { bed, scratch, _nginx: nginx }
    }

    /// Returns the length of the answers.
    fn curl(&self, options: &str, (family, port): (Family, u16), path: &str) -> usize {
        let server = std::net::SocketAddr::new(self.bed.wire.addresses(family).server, port);
        let mut curl = self.bed.client.command("curl");
        curl.args(["-q", "-sSf", "--noproxy", "*", "--max-time", "100"]);
        curl.args(options.split_whitespace()).arg(format!("http://{server}/{path}"));
        output_of(&mut curl).unwrap().len()
    }

    fn load_page(&self, at: (Family, u16), connections: usize) {
        let options = format!("--parallel --parallel-immediate --parallel-max {connections}");
        assert_eq!(self.curl(&options, at, &format!("[1-{FILES}]")), FILES * 30_000);
    }

    fn upload(&self, at: (Family, u16)) {
        self.curl(&format!("-T {}", self.scratch.path("large")), at, "uploaded");
    }

    #[track_caller]
    fn assert_unharmed(&self, port: u16, connections: usize, config: &str) {
        self.bed.write_config(config);
        self.bed.ok("reload");
        let before = self.bed.counters();
        for at in Family::BOTH.map(|family| (family, port)) {
            self.upload(at);
            assert_eq!(self.curl("", at, "large"), LARGE);
            self.load_page(at, connections);
        }
        let counted = self.bed.counters().since(before);
        assert!(counted.dropped == 0 && counted.passed > 10_000, "{counted:?} under {config}");
    }
}

#[test]
fn no_example_drops_a_packet_of_an_upload_a_download_or_a_page() {
    macro_rules! example {
        ($name:literal) => {
            include_str!(concat!("../../../examples/", $name))
        };
    }
    let packaged = include_str!("../../../packaging/config.toml");
    let packaged = packaged[packaged.find("#[[rule]]").unwrap()..].lines();
    let packaged =
        packaged.filter(|line| !line.starts_with("# ")).map(|line| line.replace('#', "") + "\n");

    let bed = Testbed::new();
    let (_daemon, site) = (bed.start(""), Site::start(&bed, &[53, 80, 5060, 27015, 30015]));
    bed.write_file("cdn.txt", example!("cdn.txt"));
    for (port, connections, config) in [
        (53, 6, example!("dns-server.toml")),
        (30015, 6, example!("game-server-docker.toml")),
        (27015, 6, example!("game-server.toml")),
        (5060, 6, example!("sip-server.toml")),
        (80, FILES, example!("udp-reflection.toml")),
        (80, FILES, example!("web-behind-cdn.toml")),
        (80, FILES, example!("web-server.toml")),
        (80, FILES, &packaged.collect::<String>()),
    ] {
        site.assert_unharmed(port, connections, config);
    }
}

#[test]
fn what_is_suggested_for_a_quiet_site_harms_no_busier_client_and_holds_a_flood() {
    let bed = Testbed::new();
    let (_daemon, site) = (bed.start(""), Site::start(&bed, &[80]));
    let tcpdump = Tcpdump::start(&bed.server, site.scratch.path("web.pcap"), "-i eth0 -s 128");
    let mut watching = Process::spawn(bed.limiter().command("suggest --for 10m")).unwrap();
    watching.wait_ready(|it| Ok(it.output()?.contains("Watching"))).unwrap();
    site.load_page((Family::V4, 80), 6);
    watching.signal(Signal::SIGINT).unwrap();
    assert!(watching.wait().unwrap().success(), "{:?}", watching.output());
    let (watched, server) = (watching.output().unwrap(), bed.wire.addresses(Family::V4).server);
    let captured = bed.ok(&format!("suggest {} --host {server}", tcpdump.end(&bed)));

    for config in [watched.split_once('\n').unwrap().1, &captured] {
        assert!(config.contains("established = false\nrate = \"200/s\"\nburst = 200"), "{config}");
        site.assert_unharmed(80, FILES, config);
        for (source, flags) in [("203.0.113.7", TcpFlags::Syn), ("203.0.113.8", TcpFlags::Ack)] {
            let before = bed.counters();
            bed.test_run(&bed.tcp(source, flags).ports(40000, 80).frame().unwrap(), 20_000);
            let counted = bed.counters().since(before);
            assert!(counted.dropped > counted.passed, "{counted:?}");
        }
    }
}

#[test]
fn a_limit_on_transfers_is_announced_and_its_drops_are_shown() {
    let bed = Testbed::new();
    let mut daemon = bed.start("--rate 1000 --dry-run --metrics 127.0.0.1:9464");
    daemon.wait_for_log("about 12 Mbit/s of upload for each client");
    assert!(bed.ok("set --rate 1 --burst 5").contains("about 12 kbit/s of upload"));
    bed.flood(&bed.tcp("203.0.113.7", TcpFlags::Ack), Flood::of(50));
    assert_eq!(bed.json("stats")["established_drops"], 0);

    Site::start(&bed, &[80]).upload((Family::V4, 80));
    let stats = bed.json("stats");
    assert!(stats["rules"][0]["established_drops"].as_u64().unwrap() > 0, "{stats}");
    let told = "Drops by rule default hit established TCP connections";
    assert!(bed.ok("stats").contains(told) && bed.run("top").stderr.contains(told));
    let mut curl = bed.server.command("curl");
    let metrics =
        output_of(curl.args(["-q", "-s", "--noproxy", "*", "127.0.0.1:9464/metrics"])).unwrap();
    let series = "ratelimit_established_drops_total{rule=\"default\"} ";
    assert!(metrics.contains(series) && !metrics.contains(&format!("{series}0")), "{metrics}");
}
