//! Frames whose headers are not in their first buffer, as some drivers hand them over.

use ratelimit_tests::{Testbed, Verdict, ip, shapes};

const POLICY: &str = "deny.sources = ['203.0.113.7', '2001:db8::7']
    [[rule]]
    name = 'closed'
    ports = [23]
    action = 'drop'";

#[test]
fn headers_are_read_wherever_the_first_buffer_ends() {
    let bed = Testbed::new();
    let _daemon = bed.start_with_config(POLICY);
    // On any kernel, a test run's first buffer is less than a page.
    let far =
        |port| (0..3).fold(bed.udp("2001:db8:1::1").ports(9, port), |it, _| it.extension(60, 2048));
    assert_eq!([23, 24].map(|port| bed.passes(&far(port), 1)), [0, 1]);

    let (program, open) = (bed.program().unwrap(), bed.udp("192.0.2.1").size(100));
    if program.test_run_split(&open.frame().unwrap(), 14).is_err() {
        let release = nix::sys::utsname::uname().unwrap().release().to_string_lossy().into_owned();
        let version =
            Vec::from_iter(release.split(['.', '-']).map_while(|it| it.parse::<u32>().ok()));
        return assert!(version < vec![6, 18], "Linux {release} should take a short first buffer");
    }
    let denied = ["203.0.113.7", "2001:db8::7"].into_iter().flat_map(|it| shapes::of(ip(it)));
    let mut cases = Vec::from_iter(denied.map(|(name, frame)| (name, frame, Verdict::Drop)));
    for source in ["192.0.2.1", "2001:db8:1::1"] {
        for (port, verdict) in [(23, Verdict::Drop), (24, Verdict::Pass)] {
            for packet in [bed.udp(source), bed.tcp(source, ratelimit_tests::TcpFlags::Syn)] {
                cases.push((
                    format!("{source} to {port}"),
                    packet.ports(9, port).size(100).frame().unwrap(),
                    verdict,
                ));
            }
        }
    }
    for (name, frame, verdict) in cases {
        for linear in 14..frame.len().min(90) as u32 {
            assert_eq!(
                program.test_run_split(&frame, linear).unwrap(),
                verdict,
                "{name}, split at {linear}"
            );
        }
    }
}
