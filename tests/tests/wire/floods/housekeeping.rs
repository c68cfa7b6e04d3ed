//! What keeps a host on the network must work during a flood, though strangers send it.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use ratelimit_tests::{Family, Host, Outcome, Process, Testbed, Wire, WireOptions};

use super::flooded_rules;
use super::storm::Storm;

const PATIENCE: Duration = Duration::from_secs(10);

/// Runs `work` on a new testbed in each kind of flood, with what `prepare` has set up before it.
fn in_floods<T>(prepare: impl Fn(&Testbed) -> T, work: impl Fn(&Testbed, &T)) {
    for times in [1, 2] {
        let bed = Testbed::alone(WireOptions { discovery: true, ..WireOptions::default() });
        let prepared = prepare(&bed);
        let _daemon = super::start(&bed, "default.rate = 100");
        Storm::at_full_speed(&Family::BOTH, times).during(&bed, || {
            assert_eq!(flooded_rules(&bed), ["default"]);
            // The second budget's burst lasts longer than the first's.
            thread::sleep(Duration::from_secs(1));
            work(&bed, &prepared);
        });
    }
}

#[test]
#[ignore = "long"]
fn a_dhcp_lease_is_obtained() {
    const SERVER: &str = "--no-daemon --conf-file=/dev/null --port=0 --leasefile-ro --no-ping \
        --interface=eth0 --dhcp-range=198.18.0.100,198.18.0.100";
    // Three tries, and no script: it would rewrite resolv.conf.
    const CLIENT: &str = "udhcpc -i eth0 -f -q -n -t 3 -T 2 -s /bin/true";
    let serve = |bed: &Testbed| {
        let mut dnsmasq = bed.client.command("dnsmasq");
        dnsmasq.args(SERVER.split_whitespace());
        let mut dnsmasq = Process::spawn(dnsmasq).unwrap();
        dnsmasq.wait_ready(|it| Ok(it.output()?.contains("IP range"))).unwrap();
        dnsmasq
    };
    in_floods(serve, |bed, _| {
        let asked = Outcome::of(bed.server.command("busybox").args(CLIENT.split_whitespace()));
        assert!(asked.stderr.contains("lease of 198.18.0.100 obtained"), "{asked:?}");
    });
}

#[test]
#[ignore = "long"]
fn neighbours_resolve_in_both_directions() {
    let socket = |host: &Host| host.run(|| Ok(UdpSocket::bind("[::]:9")?)).unwrap();
    let sockets = |bed: &Testbed| (socket(&bed.server), socket(&bed.client));
    in_floods(sockets, |bed, (server, client)| {
        for ends in Family::BOTH.map(|family| bed.wire.addresses(family)) {
            let directions =
                [(&bed.server, server, ends.client), (&bed.client, client, ends.server)];
            for (host, socket, neighbour) in directions {
                bed.server.ip("neighbour flush all").unwrap();
                bed.client.ip("neighbour flush all").unwrap();
                socket.send_to(b"?", (neighbour, 9)).unwrap();
                // The kernel gives up after three seconds.
                let state = || host.ip(&format!("neighbour show {neighbour}")).unwrap();
                ratelimit_tests::eventually("an answer", || !state().contains("INCOMPLETE"));
                assert!(state().contains("lladdr"), "{neighbour}: {}", state());
            }
        }
    });
}

#[test]
#[ignore = "long"]
fn path_mtu_discovery_completes() {
    const UPLOAD: u64 = 100_000;
    // The testbed's client is the router. Only its end of the far wire knows how narrow that is.
    let route = |bed: &Testbed| {
        let options = WireOptions { network: 1, mtu: 1280, ..WireOptions::default() };
        let far = Wire::connect(&Host::new().unwrap(), &bed.client, options).unwrap();
        far.server().ip("link set eth1 mtu 1500").unwrap();
        bed.client.write("/proc/sys/net/ipv4/conf/all/forwarding", "1").unwrap();
        bed.client.write("/proc/sys/net/ipv6/conf/all/forwarding", "1").unwrap();
        far
    };
    in_floods(route, |bed, far| {
        let listener = far.server().run(|| Ok(TcpListener::bind("[::]:80")?)).unwrap();
        for address in Family::BOTH.map(|family| far.addresses(family).server) {
            let connect = || Ok(TcpStream::connect_timeout(&(address, 80).into(), PATIENCE)?);
            let mut near = bed.server.run(connect).unwrap();
            let (accepted, _) = listener.accept().unwrap();
            near.set_write_timeout(Some(PATIENCE)).unwrap();
            accepted.set_read_timeout(Some(PATIENCE)).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut io::repeat(0).take(UPLOAD), &mut near).unwrap());
                let received = io::copy(&mut accepted.take(UPLOAD), &mut io::sink());
                assert_eq!(received.expect("the upload hangs"), UPLOAD);
            });
            assert!(bed.server.ip(&format!("route get {address}")).unwrap().contains("mtu 1280"));
        }
    });
}
