//! Real transfers: the host's own are spared, and those of its clients are not.

use std::io::{self, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use ratelimit_tests::{Family, Testbed, eventually};
use socket2::{Domain, Socket, Type};

const PATIENCE: Duration = Duration::from_secs(30);

/// The two ends of a connection that the protected host opens, its own first.
fn connect_out(bed: &Testbed, family: Family) -> (TcpStream, TcpStream) {
    let peer = bed.wire.addresses(family).client;
    let listener = bed.client.run(|| Ok(TcpListener::bind((peer, 0))?)).unwrap();
    let connect = || Ok(TcpStream::connect_timeout(&listener.local_addr()?, PATIENCE)?);
    (bed.server.run(connect).unwrap(), listener.accept().unwrap().0)
}

fn download(bed: &Testbed, (own, peer): &(TcpStream, TcpStream)) {
    const MEGABYTES: u64 = 200;
    let before = bed.counters();
    own.set_read_timeout(Some(PATIENCE)).unwrap();
    peer.set_write_timeout(Some(PATIENCE)).unwrap();
    thread::scope(|scope| {
        let megabyte = vec![0; 1_000_000];
        scope.spawn(move || (0..MEGABYTES).for_each(|_| { peer }.write_all(&megabyte).unwrap()));
        let received = io::copy(&mut own.take(MEGABYTES * 1_000_000), &mut io::sink());
        assert_eq!(received.unwrap(), MEGABYTES * 1_000_000);
    });
    let counted = bed.counters().since(before);
    assert!(counted.dropped == 0 && counted.passed > MEGABYTES * 1_000_000 / 1500, "{counted:?}");
}

#[test]
fn a_download_loses_no_packet_also_on_a_connection_older_than_the_filter() {
    for family in Family::BOTH {
        let bed = Testbed::new();
        let older = connect_out(&bed, family);
        let _daemon = bed.start("--rate 100");
        download(&bed, &older);
        download(&bed, &connect_out(&bed, family));
    }
}

#[test]
fn a_connected_udp_socket_gets_every_reply() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 1/hour");
    let resolver = bed.client.run(|| Ok(UdpSocket::bind("[::]:53")?)).unwrap();
    resolver.set_read_timeout(Some(PATIENCE)).unwrap();
    for family in Family::BOTH.repeat(200) {
        let ends = bed.wire.addresses(family);
        let socket = bed.server.run(|| Ok(UdpSocket::bind((ends.server, 0))?)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.connect((ends.client, 53)).unwrap();
        socket.send(b"?").unwrap();
        resolver.send_to(b"!", resolver.recv_from(&mut [0]).unwrap().1).unwrap();
        assert_eq!(socket.recv(&mut [0]).unwrap(), 1);
    }
    assert_eq!(bed.counters().dropped, 0);
}

#[test]
fn an_upload_to_a_listener_on_a_high_port_is_limited() {
    const PORT: u16 = 45_000;
    for (family, device) in [(Family::V4, None), (Family::V6, None), (Family::V4, Some("eth0"))] {
        let bed = Testbed::new();
        let _daemon = bed.start("--rate 1/hour --burst 10");
        let open = || Ok(Socket::new(Domain::IPV6, Type::STREAM, None)?);
        let listener = bed.server.run(open).unwrap();
        listener.bind_device(device.map(str::as_bytes)).unwrap();
        listener.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT)).into()).unwrap();
        listener.listen(1).unwrap();
        let server = bed.wire.addresses(family).server;
        let mut client = bed.client.run(|| Ok(TcpStream::connect((server, PORT))?)).unwrap();
        let _accepted = listener.accept().unwrap();
        client.write_all(&[0; 30_000]).unwrap();
        eventually("the upload", || bed.counters().total() > 11);
        assert_eq!(bed.counters().passed, 10, "{family:?} on {device:?}");
    }
}

#[test]
fn run_warns_of_a_default_limit_on_a_host_that_forwards() {
    let warns = |setting: &str, value: &str, config: &str| {
        let bed = Testbed::new();
        bed.server.write(format!("/proc/sys/net/{setting}/conf/all/forwarding"), value).unwrap();
        let mut daemon = bed.start_with_config(config);
        daemon.stop();
        daemon.log().contains("this host forwards packets")
    };
    assert!(warns("ipv4", "1", "default.rate = 100"));
    assert!(warns("ipv6", "1", "default.bandwidth = '1mbit'"));
    assert!(warns("ipv4", "1", "[[rule]]\nname = 'everything'\nrate = 100"));
    assert!(!warns("ipv4", "1", "[[rule]]\nname = 'dns'\nports = [53]\nrate = 100"));
    assert!(!warns("ipv4", "0", "default.rate = 100"));
}
