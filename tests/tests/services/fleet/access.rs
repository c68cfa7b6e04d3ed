//! Passwords, TLS and prefixes.

use super::*;

const PASSWORD: &str = "s3cret/w0rd";

/// The manual's ACL, as options of the server.
fn documented_user() -> String {
    let manual = include_str!("../../../../docs/fleet.md");
    let acl = manual.lines().find(|line| line.starts_with("user limiter")).unwrap();
    format!("--{}", acl.replace("PASSWORD", PASSWORD))
}

#[test]
fn the_documented_acl_allows_all_that_a_fleet_does() {
    let mut redis = server(&documented_user());
    let join = |redis: &mut Redis, name| {
        let mut member = Member::new(redis, name);
        member.configure("url = 'redis://limiter:s3cret%2Fw0rd@SERVER/3'");
        member.start("");
        member
    };
    let a = join(&mut redis, "a");
    a.bed.ok("deny 203.0.113.1 203.0.113.2 --for 1h --fleet");
    a.bed.ok("unset 203.0.113.2 --fleet");
    for loss in [["DEL", "ratelimit:log"], ["DEL", "ratelimit:records"]] {
        assert_eq!(redis.ask(&[&["-n", "3"], &loss[..]].concat()).unwrap().trim(), "1");
        a.list();
    }
    let b = join(&mut redis, "b");
    assert_eq!(b.entries(), ["203.0.113.1"]);
    a.delivered("203.0.113.3", 53, 10);
    b.wait_dropped("203.0.113.3");
    eventually("both hosts", || a.bed.ok("status --fleet").contains("2 of 2 online"));
    assert_eq!(redis.ask(&["ACL", "LOG"]).unwrap().trim(), "", "the server refused something");
}

#[test]
fn a_fleet_password_works_from_anywhere_and_shows_nowhere() {
    let user = documented_user();
    let mut redis = server(&format!("--requirepass {PASSWORD} {user}"));
    let mut members = [
        "url = 'redis://limiter:s3cret%2Fw0rd@SERVER'",
        "url = 'redis://SERVER'\npassword_file = 'password'",
        "url = 'redis://SERVER'\npassword_env = 'FLEET_PASSWORD'",
        "url = 'redis://:s3cret-wrong@SERVER'",
        "url = 'redis://:s3cret/w0rd@SERVER'",
        "url = 'redis://SERVER'",
    ]
    .map(|keys| {
        let mut member = Member::new(&mut redis, "host");
        member.configure(keys);
        member.bed.write_file("password", format!("{PASSWORD}\r\n"));
        member.start_with(|command| command.env("FLEET_PASSWORD", PASSWORD));
        member
    });
    members[0].bed.ok("deny 203.0.113.7 --fleet");
    members[..3].iter().for_each(|member| member.wait_dropped("203.0.113.7"));
    eventually("all hosts", || members[0].bed.ok("status --fleet").contains("3 of 3 online"));
    for (member, cause) in members[3..].iter().zip(["password", "%2F", "password"]) {
        member.bed.run("deny 203.0.113.8 --fleet").assert_fails(1, &[cause]);
    }
    for member in &mut members {
        let check = format!("check --config {}", Limiter::CONFIG);
        let commands =
            ["status", "status --json", "stats --fleet --json", "list", "reload", &check];
        let shown = format!("{:?}{}", commands.map(|it| member.bed.run(it)), member.daemon().log());
        assert!(!shown.contains("s3cret") && !shown.contains("w0rd"), "{shown}");
    }
}

#[test]
fn a_fleet_over_tls_trusts_only_the_given_authority() {
    let mut redis = Redis::new().unwrap();
    let mut members =
        ["trusting", "other authority", "other name"].map(|it| Member::new(&mut redis, it));
    let certify = |name: &str, options: &str| {
        let path = format!("{}/{name}", Redis::FOLDER);
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {path}.key -out {path}.pem {options}"
        );
        output_of(redis.host.command("openssl").args(request.split_whitespace())).unwrap();
        redis.host.read(format!("{path}.pem")).unwrap()
    };
    let (authority, other) = (certify("ca", ""), certify("other", ""));
    let signed = format!(
        "-CA {0}/ca.pem -CAkey {0}/ca.key -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=IP:{1},IP:{2}",
        Redis::FOLDER,
        members[0].server,
        members[1].server
    );
    certify("server", &signed);
    let tls = "--tls-cert-file server.pem --tls-key-file server.key --tls-auth-clients no";
    redis.start(&format!("--port 0 --tls-port 6380 {tls}")).unwrap();
    for (member, trusted) in members.iter_mut().zip([&authority, &other, &authority]) {
        member.bed.write_file("ca.pem", trusted);
        member.configure("url = 'rediss://SERVER:6380'\nca_file = 'ca.pem'");
        member.start("");
    }
    members[0].bed.ok("deny 203.0.113.7 --fleet");
    assert!(redis.ask(&["HKEYS", "ratelimit:records"]).unwrap().contains("deny 203.0.113.7"));
    for member in &members[1..] {
        member.bed.run("status --fleet").assert_fails(1, &["certificate"]);
        assert!(member.passes("203.0.113.7"));
    }
}

#[test]
fn fleets_with_different_prefixes_share_nothing() {
    let (_redis, [a, b, c]) = fleet();
    a.bed.ok("deny 203.0.113.1 --fleet");
    c.wait_dropped("203.0.113.1");
    c.configure("url = 'redis://SERVER'\nprefix = 'staging'");
    c.bed.ok("reload");
    c.bed.ok("deny 203.0.113.2 --fleet");
    assert_eq!([b.entries(), c.entries()], [["203.0.113.1"], ["203.0.113.2"]]);
    assert_eq!(c.bed.json("status --fleet")["hosts"].as_array().unwrap().len(), 1);
}

#[test]
fn a_fleet_works_over_every_kind_of_url_without_tls() {
    let scratch = Scratch::default();
    let socket = scratch.path("redis.sock");
    let mut redis = server(&format!("--unixsocket {socket} --requirepass {PASSWORD}"));
    let members = [
        format!("url = 'unix://{socket}'\npassword_file = 'password'"),
        format!("url = 'redis+unix://{socket}?pass=s3cret%2Fw0rd'"),
        format!("url = 'valkey+unix://{socket}?db=0'\npassword_file = 'password'"),
        "url = 'valkey://SERVER/0'\npassword_file = 'password'".to_owned(),
    ]
    .map(|keys| {
        let mut member = Member::new(&mut redis, "host");
        member.configure(&keys);
        member.bed.write_file("password", PASSWORD);
        member.start("");
        member
    });

    for (number, member) in members.iter().enumerate() {
        let source = format!("203.0.113.{number}");
        member.bed.ok(&format!("deny {source} --fleet"));
        members.iter().for_each(|member| member.wait_dropped(&source));
        assert!(!member.bed.ok("status").contains("s3cret"));
    }
}
