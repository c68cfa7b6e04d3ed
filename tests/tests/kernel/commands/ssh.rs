//! A command that would cut the SSH connection that it is typed over needs `--force`.

use ratelimit_tests::{Outcome, TcpFlags, Testbed};

use super::FLOODER;

/// Runs a command in a shell that `sshd` could have started for `client`. Like `sudo`, `env -i`
/// keeps the shell's environment from the command.
fn over_ssh(bed: &Testbed, client: &str, wrapper: &str, arguments: &str) -> Outcome {
    let server = bed.server_address(client.parse().unwrap());
    let mut shell = bed.server.command("sh");
    shell.env("SSH_CONNECTION", format!("{client} 50000 {server} 22"));
    shell.args(["-c", &format!("{wrapper} \"$0\" {arguments}; exit $?")]);
    Outcome::of(shell.arg(bed.limiter().command("").get_program()))
}

fn is_connected(bed: &Testbed, client: &str) -> bool {
    bed.passes(&bed.tcp(client, TcpFlags::Ack).ports(50_000, 22), 1) == 1
}

#[test]
fn a_deny_of_the_caller_needs_force_also_under_sudo() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    for (client, network) in [(FLOODER, "203.0.113.0/24"), ("2001:db8::7", "2001:db8::/48")] {
        for wrapper in ["", "env -i"] {
            let refused = over_ssh(&bed, client, wrapper, &format!("deny 192.0.2.9 {network}"));
            refused.assert_fails(1, &["SSH", client, "--force"]);
            assert!(is_connected(&bed, client) && is_connected(&bed, "192.0.2.9"));
        }
        assert_eq!(over_ssh(&bed, client, "env -i", "deny 192.0.2.8").code, 0);
        assert_eq!(over_ssh(&bed, client, "env -i", &format!("deny {network} --force")).code, 0);
        assert!(!is_connected(&bed, client));
    }
}

#[test]
fn an_allowed_caller_may_deny_its_network_but_not_lose_its_allow() {
    let bed = Testbed::new();
    let _daemon = bed.start("");
    for command in ["allow 203.0.113.7", "deny 203.0.113.0/24"] {
        assert_eq!(over_ssh(&bed, FLOODER, "", command).code, 0);
    }
    over_ssh(&bed, FLOODER, "", "unset 203.0.113.7").assert_fails(1, &["--force"]);
    assert!(is_connected(&bed, FLOODER));
}

#[test]
fn an_allow_that_keeps_the_caller_from_a_drop_rule_needs_force_to_go() {
    let bed = Testbed::new();
    let rule = "[[rule]]\nname = 'shut'\nfrom = ['203.0.113.0/24']\nports = [22]\naction = 'drop'";
    let _daemon = bed.start_with_config(rule);
    bed.ok("allow 203.0.113.7 192.0.2.9");
    for command in ["unset 203.0.113.7", "unset --all"] {
        over_ssh(&bed, FLOODER, "", command).assert_fails(1, &["rule shut", "--force"]);
        assert!(is_connected(&bed, FLOODER));
    }
    assert_eq!(over_ssh(&bed, "192.0.2.9", "", "unset --all").code, 0);
    assert!(is_connected(&bed, "192.0.2.9") && !is_connected(&bed, FLOODER));
}

#[test]
fn a_reload_that_cuts_the_caller_needs_force() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config("# Nothing.");
    bed.write_file("bad.txt", "203.0.113.0/24");
    for config in [
        "[deny]\nfiles = ['bad.txt']",
        "[deny]\nsources = ['203.0.113.7']",
        "[[rule]]\nname = 'shut'\nports = [22]\naction = 'drop'",
    ] {
        bed.write_config(config);
        over_ssh(&bed, FLOODER, "env -i", "reload").assert_fails(1, &["SSH", "--force"]);
        assert!(is_connected(&bed, FLOODER), "{config}");
    }
    assert_eq!(over_ssh(&bed, FLOODER, "env -i", "reload --force").code, 0);
    assert!(!is_connected(&bed, FLOODER));
}

#[test]
fn the_guard_takes_the_caller_s_connection_for_an_established_one() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config("# Nothing.");
    let rule =
        |name, keys, action| format!("[[rule]]\nname = '{name}'\n{keys}\naction = '{action}'\n");
    for (config, code) in [
        (rule("shut", "established = true", "drop"), 1),
        (rule("shut", "established = false", "drop"), 0),
        (rule("open", "established = true", "pass") + &rule("shut", "ports = [22]", "drop"), 0),
        (rule("new", "established = false", "pass") + &rule("shut", "ports = [22]", "drop"), 1),
    ] {
        bed.write_config(&config);
        assert_eq!(over_ssh(&bed, FLOODER, "", "reload").code, code, "{config}");
    }
}

#[test]
fn the_guard_refuses_exactly_what_the_filter_then_drops() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config("# Nothing.");
    let to_server = format!(
        "from = ['203.0.113.0/24']\nto = ['{}']",
        bed.server_address(FLOODER.parse().unwrap())
    );
    for (conditions, cuts) in [
        ("protocol = 'tcp'\nports = [22]", true),
        ("source_ports = [50000]", true),
        (&to_server, true),
        ("to = ['192.0.2.200']", false),
        ("protocol = 'tcp'\nports = [23]", false),
        ("protocol = 'udp'", false),
        ("protocol = 'tcp'\nsyn = true", false),
        ("fragment = true", false),
        ("protocol = 'tcp'\ndry_run = true", false),
        ("from = ['198.51.100.0/24']", false),
    ] {
        bed.write_config(&format!("[[rule]]\nname = 'shut'\naction = 'drop'\n{conditions}"));
        assert_eq!(over_ssh(&bed, FLOODER, "", "reload").code, i32::from(cuts), "{conditions}");
        bed.ok("reload --force");
        assert_eq!(is_connected(&bed, FLOODER), !cuts, "{conditions}");
    }
}
