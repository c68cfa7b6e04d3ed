//! Real TCP clients that first come during a flood.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::thread;
use std::time::Duration;

use ratelimit_tests::{Family, Testbed, WireOptions, ip};
use socket2::{Domain, Socket, Type};

use super::BUDGET;
use super::storm::Storm;

const TRIES: u16 = 400;
const SPAN: Duration = Duration::from_secs(27);
const PATIENCE: Duration = Duration::from_millis(3500);
const PORT: u16 = 80;

#[test]
#[ignore = "long"]
fn a_new_tcp_client_connects_in_time_at_a_million_packets_a_second() {
    let bed = Testbed::alone(WireOptions::default());
    bed.client.ip("route add local 100.64.0.0/16 dev lo").unwrap();
    bed.client.ip("route add local 2001:db8::/32 dev lo").unwrap();
    bed.client.write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").unwrap();
    // Since Linux 6.5 a SYN is repeated every second. Other systems, and so the test, back off.
    let linear = "/proc/sys/net/ipv4/tcp_syn_linear_timeouts";
    if bed.client.read(linear).is_ok() {
        bed.client.write(linear, "0").unwrap();
    }
    let listener = bed.server.run(|| Ok(Socket::new(Domain::IPV6, Type::STREAM, None)?)).unwrap();
    listener.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT)).into()).unwrap();
    listener.listen(TRIES.into()).unwrap();
    super::start(&bed, "default.rate = 100").kill();

    let storm = Storm { families: &Family::BOTH, times: 1, rate: Some(1_000_000) };
    let (sent, tries) = storm.during(&bed, || {
        thread::scope(|scope| {
            let bed = &bed;
            let start = |number| {
                thread::sleep(SPAN / TRIES.into());
                scope.spawn(move || connects(bed, newcomer(number)))
            };
            let clients: Vec<_> = (0..TRIES).map(start).collect();
            clients.into_iter().map(|client| client.join().unwrap()).collect::<Vec<_>>()
        })
    });
    assert!(sent.packets > 4 * *BUDGET * sent.elapsed.as_secs(), "that was no flood: {sent:?}");
    for (parity, family) in Family::BOTH.into_iter().enumerate() {
        let connected = tries.iter().skip(parity).step_by(2).filter(|&&it| it).count();
        println!("{family:?}: {connected} of {} connected", TRIES / 2);
        assert!(connected * 100 >= usize::from(TRIES / 2) * 95);
    }
    listener.set_nonblocking(true).unwrap();
    let accepted = std::iter::from_fn(|| listener.accept().ok()).count();
    assert!(accepted * 100 >= usize::from(TRIES) * 95, "the server saw only {accepted}");
}

/// IPv4 and IPv6 in turn.
fn newcomer(number: u16) -> IpAddr {
    let [high, low] = number.to_be_bytes();
    match number % 2 {
        0 => [100, 64, high + 1, low].into(),
        _ => ip(&format!("2001:db8:{number:x}::1")),
    }
}

fn connects(bed: &Testbed, source: IpAddr) -> bool {
    let source = SocketAddr::new(source, 0);
    let open = || Ok(Socket::new(Domain::for_address(source), Type::STREAM, None)?);
    let socket = bed.client.run(open).unwrap();
    socket.bind(&source.into()).unwrap();
    let server = SocketAddr::new(bed.server_address(source.ip()), PORT);
    socket.connect_timeout(&server.into(), PATIENCE).is_ok()
}
