//! The full-screen `top` in a real terminal.

mod terminal;

use std::fs;

use nix::{sys::signal::kill, unistd::Pid};
use ratelimit_testing::geo_database;
use ratelimit_tests::{Flood, Signal, Sources, Testbed, eventually};

use self::terminal::Terminal;

const TOP: &str = "\"$RATELIMIT\" top";

/// The words of the row with the cursor.
fn selected(screen: &str) -> Vec<&str> {
    let row = screen.lines().find_map(|line| line.strip_prefix("│> ")).unwrap_or_default();
    row.trim_end_matches('│').split_whitespace().collect()
}

#[track_caller]
fn wait_for_selection(terminal: &Terminal, start: &[&str]) -> String {
    terminal.wait_until(&start.join(" "), |screen| selected(screen).starts_with(start))
}

/// The shell's only child.
fn top_process(terminal: &Terminal) -> Pid {
    let children = terminal.property("/proc/#{pane_pid}/task/#{pane_pid}/children");
    Pid::from_raw(fs::read_to_string(children).unwrap().trim().parse().unwrap())
}

#[test]
fn shows_who_is_heaviest_now_singly_and_by_network() {
    let bed = Testbed::new();
    let name = r#"dns "β" \e[2J"#;
    let _daemon = bed.start_with_config(&format!(
        "[default]\nrate = '10/s'\nnew_sources = '50/s'\n\
         [[rule]]\nname = '{name}'\nprotocol = 'udp'\nports = [53]\nrate = '5k/s'"
    ));
    bed.test_run(&bed.udp("192.0.2.66").frame().unwrap(), 1_000_000);
    let terminal = Terminal::open(&bed);
    terminal.enter(TOP);
    let screen = wait_for_selection(&terminal, &["192.0.2.66", "default", "rate"]);
    for text in ["Enforcing on eth0", "No flood", "table 0% of 262k", name, "10/s", "q quit"] {
        assert!(screen.contains(text), "no {text} in\n{screen}");
    }

    let under_traffic = |what: &str, wanted: &dyn Fn(&str) -> bool| {
        terminal.wait_until(what, |screen| {
            for (source, port, count, sources) in [
                ("203.0.113.7", 9, 200, Sources::One),
                ("198.51.100.1", 9, 800, Sources::Cycle(10)),
                ("2001:db8::1", 53, 100, Sources::One),
            ] {
                let packet = bed.udp(source).ports(4000, port);
                bed.flood(&packet, Flood::of(count).rate(10_000).sources(sources));
            }
            wanted(screen)
        })
    };
    under_traffic("source", &|it| selected(it).starts_with(&["203.0.113.7", "default", "rate"]));
    under_traffic("graphs", &|it| it.lines().any(|line| line.matches("█│").count() == 2));
    terminal.press("n");
    under_traffic("network", &|it| selected(it).starts_with(&["198.51.100.0/24", "10"]));
    terminal.press("n s");
    under_traffic("most passed", &|it| selected(it).starts_with(&["2001:db8::/64", "dns"]));

    terminal.wait_until("flood", |screen| {
        bed.flood(&bed.udp("192.0.2.1"), Flood::of(5000).sources(Sources::RANDOM));
        screen.contains("FLOOD in default")
    });
}

#[test]
fn explains_and_changes_only_after_a_confirmation() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 5/hour");
    let [own, other] = ["203.0.113.7", "203.0.113.8"];
    bed.passes(&bed.udp(own), 50);
    bed.passes(&bed.udp(other), 20);
    let access = |source| bed.json(&format!("explain {source}"))["access"].clone();
    let terminal = Terminal::open(&bed);
    let close = || {
        terminal.press("Space");
        terminal.wait_until("list", |it| !it.contains("Esc close") && !it.contains("y yes"));
    };
    terminal.enter(&format!("SSH_CONNECTION='{own} 50000 198.18.0.1 22' {TOP}"));
    wait_for_selection(&terminal, &[own]);

    terminal.press("d y");
    terminal.wait_for("would cut your own SSH connection");
    close();
    terminal.press("Down d");
    terminal.wait_for(&format!("Always drop the packets of {other}"));
    close();
    terminal.tmux(&["set-buffer", "daily dy ay", ";", "paste-buffer", "-p"]);
    terminal.press("Enter");
    terminal.wait_for("passed 5, dropped 15 (last reason: rate)");
    close();
    assert!(access(own).is_null() && access(other).is_null());

    terminal.press("d h");
    terminal.wait_for(&format!("deny {other} for 1h"));
    assert_eq!(access(other), "deny");
    close();
    terminal.press("Home a y");
    terminal.wait_for(&format!("ratelimit unset {own}"));
    assert_eq!(bed.passes(&bed.udp(own), 10), 10);
}

#[test]
fn survives_resizing_and_the_daemons_restart() {
    let bed = Testbed::new();
    let terminal = Terminal::open(&bed);
    terminal.enter(&format!("{TOP}; echo exit $?"));
    assert!(terminal.wait_for("exit 1").contains("no daemon is running"));

    let mut daemon = bed.start("--rate 5/hour");
    bed.passes(&bed.udp("203.0.113.7"), 50);
    terminal.enter(TOP);
    for (width, height) in [(80, 24), (200, 60), (40, 10), (80, 24)] {
        terminal.tmux(&["resize-window", "-x2", "-y2"]);
        terminal.tmux(&["resize-window", &format!("-x{width}"), &format!("-y{height}")]);
        let bottom = format!("╰{}╯", "─".repeat(width - 2));
        terminal.wait_until(&format!("{width}x{height}"), |screen| {
            screen.lines().nth(height - 2) == Some(&bottom)
                && selected(screen).starts_with(&["203.0.113.7"])
        });
    }

    daemon.stop();
    terminal.wait_for("no daemon is running");
    let mut daemon = bed.start("--rate 5/hour --dry-run");
    bed.passes(&bed.udp("203.0.113.9"), 50);
    assert!(wait_for_selection(&terminal, &["203.0.113.9"]).contains("this is a dry run"));

    daemon.signal(Signal::SIGSTOP);
    terminal.wait_for("did not answer");
    terminal.press("q");
    terminal.wait_for("ready$");
}

#[test]
fn gives_the_terminal_back_however_it_ends() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 5");
    let terminal = Terminal::open(&bed);
    terminal.enter("before=$(stty -g)");
    let assert_restored = || {
        terminal.wait_for("ready$");
        terminal.enter(r#"clear; test "$(stty -g)" = "$before"; echo same $?"#);
        terminal.wait_for("same 0");
        assert_eq!(terminal.property("#{alternate_on} #{cursor_flag}"), "0 1");
    };
    let show = |command: &str| {
        terminal.enter(&format!("clear; {command}"));
        terminal.wait_for("q quit");
    };
    for key in ["q", "C-c"] {
        show(TOP);
        terminal.press(key);
        assert_restored();
    }
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT] {
        show(TOP);
        kill(top_process(&terminal), signal).unwrap();
        assert_restored();
    }
    show(TOP);
    terminal.press("C-z");
    assert_restored();
    show("fg");

    let status = format!("/proc/{}/status", top_process(&terminal));
    terminal.tmux(&["kill-window"]);
    let ended = || fs::read_to_string(&status).ok().is_none_or(|it| it.contains("zombie"));
    eventually("top to end with its terminal", ended);
}

#[test]
fn shows_the_country_and_network_of_a_source() {
    let bed = Testbed::new();
    bed.write_file("country.mmdb", geo_database(&[("192.0.2.0/24", "SE")]));
    bed.write_file("asn.mmdb", geo_database(&[("192.0.2.0/24", "AS64500 Net")]));
    let _daemon =
        bed.start_with_config("geo_files = ['country.mmdb', 'asn.mmdb']\ndefault.rate = 1");
    bed.test_run(&bed.udp("192.0.2.66").frame().unwrap(), 100);
    let terminal = Terminal::open(&bed);
    terminal.enter(TOP);
    terminal.wait_until("location", |screen| selected(screen).ends_with(&["SE", "AS64500", "Net"]));
}
