//! A server's clients stay limited, although it answers them.

use std::io::Write;
use std::net::{Ipv6Addr, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use ratelimit_tests::{
    Family, Testbed, eventually,
    sockets::{ask, tell, udp},
};
use socket2::{Domain, Socket, Type};

use super::is_limited;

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
fn a_udp_client_is_limited_on_any_port_and_from_any_port() {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 1/hour --burst 20");
    for ends in Family::BOTH.map(|family| bed.wire.addresses(family)) {
        let pairs = [(40_000, 53), (53, 53), (53, 45_000), (123, 1024)].map(|(from, to)| {
            let (client, server) =
                (udp(&bed.client, ends.client, from), udp(&bed.server, ends.server, to));
            ask(&client, &server, 1);
            (ask(&client, &server, 2900), server.local_addr().unwrap())
        });
        pairs.into_iter().for_each(|(client, server)| is_limited(&bed, client, server));
    }
}

fn pauses_while_the_server_goes_on_sending(seconds: u64) {
    let bed = Testbed::new();
    let _daemon = bed.start("--rate 1/hour --burst 20");
    let pairs = Family::BOTH.map(|family| {
        let ends = bed.wire.addresses(family);
        let (client, server) =
            (udp(&bed.client, ends.client, 53), udp(&bed.server, ends.server, 45_000));
        (ask(&client, &server, 1), client, server)
    });
    for _ in 0..seconds {
        thread::sleep(Duration::from_secs(1));
        pairs.iter().for_each(|(address, client, server)| tell(server, *address, client, 1));
    }
    for (address, _, server) in pairs {
        is_limited(&bed, address, server.local_addr().unwrap());
    }
}

#[test]
fn a_client_that_pauses_is_still_limited() {
    pauses_while_the_server_goes_on_sending(4);
}

#[test]
#[ignore = "long"]
fn a_client_that_pauses_for_longer_than_an_idle_flow_lasts_is_still_limited() {
    pauses_while_the_server_goes_on_sending(200);
}
