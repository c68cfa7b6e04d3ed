//! Clients of the control socket that are many, slow or senseless.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use ratelimit_tests::Testbed;

use super::listed;
use super::siege::{POLICY, Siege, served};

const MAX_REQUEST: usize = 1 << 20;

fn connect(bed: &Testbed) -> UnixStream {
    let stream = bed.server.run(|| Ok(UnixStream::connect("/run/ratelimit/default.sock")?));
    let (stream, patience) = (stream.unwrap(), Some(Duration::from_secs(30)));
    stream.set_read_timeout(patience).and(stream.set_write_timeout(patience)).unwrap();
    stream
}

fn reply(stream: &UnixStream) -> String {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    line
}

/// The daemon must be the same one afterwards, and still take changes.
fn withstands(clients: impl FnOnce(&Testbed)) {
    let bed = Testbed::new();
    let mut daemon = bed.start_with_config(POLICY);
    Siege::STRICT.during(&bed, || {
        clients(&bed);
        bed.ok("deny 192.0.2.1");
        assert_eq!(served(&bed, "192.0.2.1", 1), 0);
    });
    assert!(!daemon.log().contains("panicked"));
    daemon.stop();
}

#[test]
fn many_at_once_all_get_their_change() {
    withstands(|bed| {
        let sources: Vec<_> = (1..=100).map(|last| format!("100.64.0.{last}")).collect();
        thread::scope(|scope| {
            let others = ["reload", "stats", "list", "top", "explain 192.0.2.1"];
            for (source, other) in sources.iter().zip(others.into_iter().cycle()) {
                scope.spawn(move || bed.ok(&format!("deny {source}")));
                scope.spawn(move || bed.ok(other));
            }
        });
        let entries = listed(bed, "entries");
        assert!(sources.iter().all(|source| entries.contains(source)), "{entries:?}");
        let frame = |source: &String| bed.udp(source).ports(40000, 53).frame().unwrap();
        let delivered = bed.send(&sources.iter().map(frame).collect::<Vec<_>>());
        assert!(sources.iter().all(|source| delivered.of(ratelimit_tests::ip(source)) == 0));
    });
}

#[test]
fn those_that_stall_hold_up_nobody_and_are_sent_away() {
    withstands(|bed| {
        // Makes the answer to `list` larger than a socket's buffer.
        let crowd: Vec<_> = (0..8000).map(|number| format!("2001:db8:f:{number:x}::/64")).collect();
        bed.ok(&format!("deny {}", crowd.join(" ")));
        let mut deaf = connect(bed);
        deaf.write_all(b"\"list\"\n").unwrap();
        let mut halfway = connect(bed);
        halfway.write_all(b"{\"explain\":").unwrap();
        // More than the daemon serves at once.
        let silent: Vec<_> = (0..600).map(|_| connect(bed)).collect();

        bed.ok("set 192.0.2.2 --rate 1/hour");
        assert_eq!(served(bed, "192.0.2.2", 3), 1);
        for stream in silent.iter().chain([&halfway]) {
            assert!(reply(stream).contains("no request arrived"));
        }
    });
}

#[test]
fn garbage_is_refused_and_changes_nothing() {
    withstands(|bed| {
        let before = (listed(bed, "entries"), bed.json("list")["rules"].clone());
        let mut random = fastrand::Rng::with_seed(7);
        let noise = (1..200).map(|length| (0..length * 7).map(|_| random.u8(..)).collect());
        let odd = [
            "",
            "null",
            "\"shutdown\"",
            "{}",
            r#"{"explain":"no address"}"#,
            r#"{"set":{"limit":{"rate":"0/s"}}}"#,
            r#"{"top":{"by":"dropped","count":-1}}"#,
            r#""status""status""#,
            "GET / HTTP/1.1\r",
            &"[".repeat(100_000),
        ];
        for request in odd.map(Vec::from).into_iter().chain(noise) {
            let mut stream = connect(bed);
            stream.write_all(&[&request[..], b"\n"].concat()).unwrap();
            assert!(reply(&stream).contains("does not understand"), "{}", request.escape_ascii());
        }
        // Gone before the answer.
        for request in ["", "\"list\"\n", "\"sta"] {
            connect(bed).write_all(request.as_bytes()).unwrap();
        }
        let mut greedy = connect(bed);
        writeln!(greedy, r#"{{"top":{{"by":"dropped","count":{}}}}}"#, u64::MAX).unwrap();
        assert!(reply(&greedy).ends_with("}\n"));
        assert_eq!((listed(bed, "entries"), bed.json("list")["rules"].clone()), before);
    });
}

#[test]
fn an_oversized_request_is_refused_before_its_end() {
    withstands(|bed| {
        let mut stream = connect(bed);
        let sent = (0..64).take_while(|_| stream.write_all(&[b' '; MAX_REQUEST / 4]).is_ok());
        assert!(sent.count() < 16, "the daemon goes on reading");
        assert!(reply(&stream).contains(&format!("longer than {MAX_REQUEST} bytes")));

        let long = |number| format!("2001:db8:ffff:ffff:ffff:ffff:ffff:{number:x}");
        let sources: Vec<_> = (0..30_000).map(long).collect();
        bed.run(&format!("deny {}", sources.join(" "))).assert_fails(2, &["list file"]);
    });
}
