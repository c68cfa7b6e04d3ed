//! `kill -9` at any moment.

use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use ratelimit_tests::{Daemon, Process, Testbed};

use super::listed;
use super::siege::{POLICY, Siege, served};

const ROUNDS: u8 = 200;
/// Of each kind, in one round.
const MOST_CHANGES: u8 = 250;

/// Makes changes until one fails, and returns the sources of those that were acknowledged.
fn until_refused(network: u8, round: u8, change: impl Fn(&str) -> bool) -> Vec<String> {
    let sources = (1..=MOST_CHANGES).map(|last| Ipv4Addr::new(100, network, round, last));
    sources.map(|source| source.to_string()).take_while(|source| change(source)).collect()
}

/// Whether the daemon acknowledged the command. Its death is the only excuse.
fn acknowledges(bed: &Testbed, command: &str) -> bool {
    let outcome = bed.run(command);
    let excuses = ["no daemon is running", "the daemon ended before it answered"];
    let excused = outcome.code == 1 && excuses.iter().any(|it| outcome.stderr.contains(it));
    assert!(outcome.code == 0 || excused, "{command}: {outcome:?}");
    outcome.code == 0
}

#[test]
#[ignore = "long"]
fn two_hundred_crashes_among_set_and_reload_lose_no_change_and_leak_no_packet() {
    let bed = Testbed::new();
    bed.write_file("denied.txt", "# nobody yet\n");
    let mut daemon = bed.start_with_config(&format!("{POLICY}[deny]\nfiles = ['denied.txt']"));
    let mut random = fastrand::Rng::with_seed(9);
    let (mut all_set, mut all_denied) = (Vec::new(), Vec::<String>::new());
    let mut start_takes = Duration::ZERO;
    // On a slow machine the daemon lives longer, so that it gets as far.
    let mut longest_life = Duration::from_millis(200);

    Siege::STRICT.during(&bed, || {
        for round in 0..ROUNDS {
            let (set, denied) = thread::scope(|scope| {
                let set = |source: &str| {
                    acknowledges(&bed, &format!("set {source} --rate 1/hour --burst 3"))
                };
                let reload = |source: &str| {
                    // The daemon reads this file only within the command.
                    let range = format!("100.65.{round}.1-{source}");
                    bed.write_file("denied.txt", [all_denied.join("\n"), range].join("\n"));
                    acknowledges(&bed, "reload")
                };
                let setting = scope.spawn(move || until_refused(64, round, set));
                let reloading = scope.spawn(move || until_refused(65, round, reload));
                thread::sleep(longest_life.mul_f64(random.f64()));
                daemon.kill();
                (setting.join().unwrap(), reloading.join().unwrap())
            });
            // With no daemon to put anything right.
            set.last().inspect(|it| assert_eq!(served(&bed, it, 5), 3, "round {round}: {it}"));
            denied.last().inspect(|it| assert_eq!(served(&bed, it, 5), 0, "round {round}: {it}"));
            if round % 10 == 9 && all_set.len().min(all_denied.len()) < usize::from(round / 3) {
                longest_life = Duration::from_secs(2).min(longest_life * 3 / 2);
            }
            all_set.extend(set);
            all_denied.extend(denied);

            if round % 4 == 3 {
                let _starting = Process::spawn(bed.limiter().command("run eth0")).unwrap();
                thread::sleep(start_takes.mul_f64(random.f64()));
            }
            let start = Instant::now();
            daemon = bed.start("");
            start_takes = start.elapsed();
        }
    });

    println!("{} sets and {} reloads were acknowledged", all_set.len(), all_denied.len());
    let fewest = all_set.len().min(all_denied.len());
    assert!(fewest > usize::from(ROUNDS / 10), "the crashes came too early to tell");
    let overrides = listed(&bed, "overrides");
    all_set.iter().for_each(|source| assert!(overrides.contains(source), "{source} was lost"));
    let frame = |source: &String| bed.udp(source).ports(40000, 53).frame().unwrap();
    assert_eq!(bed.send(&all_denied.iter().map(frame).collect::<Vec<_>>()).packets, 0);
    assert_eq!(bed.json("status")["warnings"], serde_json::json!([]));
    leaves_nothing_behind(&bed, daemon);
}

fn leaves_nothing_behind(bed: &Testbed, mut daemon: Daemon) {
    daemon.stop();
    assert_eq!(bed.program_id(), None);
    let files = "/sys/fs/bpf/ratelimit /var/lib/ratelimit -type f -not -path */lists/*";
    let found = ratelimit_tests::output_of(bed.server.command("find").args(files.split(' ')));
    assert_eq!(found.unwrap().trim(), "/var/lib/ratelimit/default/changes.json");
}
