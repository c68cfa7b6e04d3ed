//! The shipped actions in the real fail2ban.

use std::{fs::File, io::Write, net::Ipv4Addr, process::Command};

use ratelimit_lab::{Process, output_of};
use ratelimit_tests::{Signal, Testbed, eventually};

/// Private to the test's host.
const FOLDER: &str = "/etc/ratelimit/fail2ban";
const ADDRESS: &str = "203.0.113.7";
const OTHER: &str = "2001:db8::7";

/// The values of `banaction`.
const SHELL: &str = "ratelimit";
const PYTHON: &str = "ratelimit.py";

const SERVER: &str = "[Definition]
loglevel = WARNING
logtarget = STDERR
syslogsocket = auto
allowipv6 = yes
socket = /run/ratelimit/fail2ban.sock
pidfile = /run/ratelimit/fail2ban.pid
dbfile = /etc/ratelimit/fail2ban/bans.sqlite3
dbpurgeage = 1d
dbmaxmatches = 1";

const JAILS: &str = "[DEFAULT]
enabled = true
backend = polling
filter =
logpath = /etc/ratelimit/fail2ban/%(__name__)s.log
datepattern = {NONE}
failregex = ^failed from <ADDR>$
maxretry = 1
findtime = 1h
ignoreself = false
action = BANACTION[port=\"ssh\", protocol=\"tcp\"]
[sshd]
bantime = 1h
[mail]
bantime = 1h
[sip]
bantime = -1
[web]
bantime = 6
bantime.increment = true
bantime.multipliers = 1 600";

struct Fail2ban<'a>(&'a Testbed, Process);

impl<'a> Fail2ban<'a> {
    fn start(bed: &'a Testbed, action: &str) -> Self {
        let mut mkdir = bed.server.command("mkdir");
        output_of(mkdir.args(["-p", &format!("{FOLDER}/action.d")])).unwrap();
        let files = [
            ("action.d/ratelimit.conf", include_str!("../../../examples/fail2ban/ratelimit.conf")),
            ("action.d/ratelimit.py", include_str!("../../../examples/fail2ban/ratelimit.py")),
            ("fail2ban.conf", SERVER),
            ("jail.conf", &JAILS.replace("BANACTION", action)),
        ];
        for (name, text) in files
            .into_iter()
            .chain(["sshd.log", "mail.log", "sip.log", "web.log"].map(|it| (it, "")))
        {
            bed.server.write(format!("{FOLDER}/{name}"), text).unwrap();
        }
        let mut server = bed.server.command("fail2ban-server");
        server.args(["-c", FOLDER, "-x", "-f", "start"]);
        let mut process = Process::spawn(server).unwrap();
        process.wait_ready(|it| Ok(it.output()?.contains("Server ready"))).unwrap();
        Self(bed, process)
    }

    fn client(&self) -> Command {
        let mut client = self.0.server.command("fail2ban-client");
        client.args(["-c", FOLDER]);
        client
    }

    #[track_caller]
    fn ask(&self, words: &str) -> String {
        output_of(self.client().args(words.split(' '))).unwrap()
    }

    fn log_failure(&self, jail: &str, address: &str) {
        let append = || {
            let mut log = File::options().append(true).open(format!("{FOLDER}/{jail}.log"))?;
            Ok(writeln!(log, "failed from {address}")?)
        };
        self.0.server.run(append).unwrap();
    }

    fn stop(mut self) {
        self.ask("stop");
        self.1.wait().unwrap();
        let log = self.1.output().unwrap();
        assert!(!log.contains("ERROR"), "{log}");
    }
}

/// Each entry's source and tag, and the seconds that it has left.
fn entries(bed: &Testbed) -> Vec<(String, Option<u64>)> {
    let list = bed.json("list");
    let entry = |it: &serde_json::Value| {
        let [source, tag] = ["source", "tag"].map(|key| it[key].as_str().unwrap_or("-"));
        (format!("{source} {tag}"), it["ends_in"].as_u64())
    };
    list["entries"].as_array().unwrap().iter().map(entry).collect()
}

#[track_caller]
fn wait_for_entries(bed: &Testbed, expected: &[&str]) {
    eventually(&format!("{expected:?}"), || entries(bed).iter().map(|it| &it.0).eq(expected));
}

#[test]
fn each_jail_bans_until_its_own_end_and_flushes_only_its_own_bans() {
    for action in [SHELL, PYTHON] {
        let bed = Testbed::new();
        let _daemon = bed.start("");
        bed.ok("deny 192.0.2.7");
        let fail2ban = Fail2ban::start(&bed, action);
        ["sshd", "sip"].iter().for_each(|jail| fail2ban.log_failure(jail, ADDRESS));
        wait_for_entries(&bed, &["192.0.2.7 -", "203.0.113.7 f2b-sip", "203.0.113.7 f2b-sshd"]);
        let left: Vec<_> = entries(&bed).iter().map(|it| it.1).collect();
        assert!(matches!(left[..], [None, None, Some(3400..=3600)]), "{left:?}");

        fail2ban.ask("reload");
        fail2ban.ask(&format!("set sshd unbanip {ADDRESS}"));
        wait_for_entries(&bed, &["192.0.2.7 -", "203.0.113.7 f2b-sip"]);
        assert_eq!(bed.passes(&bed.udp(ADDRESS), 1), 0);
        fail2ban.stop();
        wait_for_entries(&bed, &["192.0.2.7 -"]);
        assert_eq!(bed.passes(&bed.udp(ADDRESS), 1), 1);
    }
}

#[test]
fn a_ban_that_fail2ban_prolongs_gets_the_later_end() {
    for action in [SHELL, PYTHON] {
        let bed = Testbed::new();
        let _daemon = bed.start("");
        let fail2ban = Fail2ban::start(&bed, action);
        fail2ban.ask(&format!("set web banip {ADDRESS}"));
        eventually("the first ban to end", || !fail2ban.ask("get web banip").contains(ADDRESS));
        fail2ban.log_failure("web", ADDRESS);
        eventually("the longer ban", || entries(&bed).iter().any(|it| it.1 > Some(3000)));
    }
}

#[test]
fn nothing_is_lost_while_the_daemon_is_down() {
    for action in [SHELL, PYTHON] {
        let bed = Testbed::new();
        let fail2ban = Fail2ban::start(&bed, action);
        let (mut banned, mut unbanned) = (ADDRESS, OTHER);
        fail2ban.ask(&format!("set sip banip {banned}"));
        for signal in [Signal::SIGTERM, Signal::SIGUSR2, Signal::SIGKILL, Signal::SIGTERM] {
            let mut daemon = bed.start("");
            assert_eq!([banned, unbanned].map(|it| bed.passes(&bed.udp(it), 1)), [0, 1]);
            daemon.end(signal);
            (banned, unbanned) = (unbanned, banned);
            fail2ban.ask(&format!("set sip banip {banned}"));
            fail2ban.ask(&format!("set sip unbanip {unbanned}"));
        }

        // A line applies once: what the operator took back stays so.
        let mut daemon = bed.start("");
        bed.ok(&format!("unset {banned}"));
        daemon.stop();
        let _daemon = bed.start("");
        assert_eq!(entries(&bed), []);
    }
}

#[test]
#[ignore = "long"]
fn ten_thousand_bans_are_restored_across_a_crash_of_the_daemon() {
    let bed = Testbed::new();
    let mut daemon = bed.start("");
    Fail2ban::start(&bed, PYTHON).stop();
    // Straight into fail2ban's database: banning them would take as long again as restoring them.
    let fill = format!(
        "import sqlite3, time
db = sqlite3.connect('{FOLDER}/bans.sqlite3')
jails, start = ['sshd', 'mail'], int(time.time()) - 600
rows = [(f'32.0.{{n >> 8}}.{{n & 255}}', jails[n % 2], start) for n in range(10000)]
db.executemany(\"insert into bips values (?, ?, ?, 3600, 1, '{{}}')\", rows)
db.commit()"
    );
    output_of(bed.server.command("python3").args(["-c", &fill])).unwrap();

    let fail2ban = Fail2ban::start(&bed, PYTHON);
    for restored in (500..=10_000).step_by(500) {
        eventually("further bans", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            entries(&bed).len() >= restored
        });
        if restored == 2000 {
            daemon.kill();
            daemon = bed.start("");
        }
    }
    assert!(entries(&bed).iter().all(|it| matches!(it.1, Some(1..=3000))));
    let last = bed.udp(&Ipv4Addr::from_bits((32 << 24) + 9999).to_string());
    assert_eq!(bed.passes(&last, 1), 0);
    fail2ban.stop();
    wait_for_entries(&bed, &[]);
    assert_eq!(bed.passes(&last, 1), 1);
}
