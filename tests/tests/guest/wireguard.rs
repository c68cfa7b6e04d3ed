//! A WireGuard tunnel over the protected interface.

use ratelimit_tests::{Host, Testbed, eventually, ip, output_of, sockets::Connection};

use super::LIMIT;

fn shell(host: &Host, script: &str) -> String {
    output_of(host.command("sh").args(["-ec", script])).unwrap()
}

/// Returns its public key.
fn add_tunnel(host: &Host, address: &str) -> String {
    host.ip(&format!("link add wg0 type wireguard\naddress add {address}/24 dev wg0")).unwrap();
    let script = "wg genkey > /etc/ratelimit/key
                  wg set wg0 listen-port 51820 private-key /etc/ratelimit/key
                  ip link set wg0 up
                  wg show wg0 public-key";
    shell(host, script).trim().to_owned()
}

#[test]
fn a_peer_that_the_host_dials_is_spared_and_one_that_dials_the_host_is_not() {
    for host_dials in [true, false] {
        let bed = Testbed::new();
        let _daemon = bed.start(LIMIT);
        let ends =
            [(&bed.server, "198.19.0.1", "198.18.0.1"), (&bed.client, "198.19.0.2", "198.18.0.2")];
        let [(caller, near, _), (callee, far, endpoint)] =
            if host_dials { ends } else { [ends[1], ends[0]] };
        let (callers_key, callees_key) = (add_tunnel(caller, near), add_tunnel(callee, far));
        shell(callee, &format!("wg set wg0 peer {callers_key} allowed-ips {near}"));
        shell(
            caller,
            &format!("wg set wg0 peer {callees_key} allowed-ips {far} endpoint {endpoint}:51820"),
        );
        let connection = Connection::open(caller, callee, ip(far));
        if host_dials {
            connection.download(1);
            assert_eq!(bed.counters().dropped, 0);
        } else {
            std::io::Write::write_all(&mut &connection.opener, &[0; 10_000]).unwrap();
            eventually("the upload to be limited", || bed.counters().dropped > 0);
            assert_eq!(bed.counters().passed, 5);
        }
    }
}
