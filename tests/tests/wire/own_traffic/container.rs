//! A host behind the protected one.

use std::net::IpAddr;

use ratelimit_tests::{Family, Host, Testbed, Wire, WireOptions, eventually, ip, output_of};

/// Under NAT, this port of the protected host leads to the same one of the container.
pub const PUBLISHED: u16 = 40_053;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    Nat,
    /// Without NAT, but with conntrack.
    Routed,
    /// The protected interface is a port of the container's bridge.
    Bridged,
}

pub struct Container {
    pub host: Host,
    network: Network,
}

impl Container {
    /// Returns the testbed too, since a bridge needs one with ARP.
    pub fn behind(network: Network) -> (Testbed, Self) {
        let discovery = network == Network::Bridged;
        let bed = Testbed::with(WireOptions { discovery, ..WireOptions::default() });
        let container = Self { host: Host::new().unwrap(), network };
        let options = WireOptions { network: 1, discovery, ..WireOptions::default() };
        Wire::connect(&bed.server, &container.host, options).unwrap();
        if network == Network::Bridged {
            container.bridge(&bed)
        } else {
            container.route(&bed)
        }
        (bed, container)
    }

    pub fn address(&self, family: Family) -> IpAddr {
        ip(match (self.network, family) {
            (Network::Bridged, Family::V4) => "198.18.0.3",
            (Network::Bridged, Family::V6) => "2001:2::3",
            (_, Family::V4) => "198.18.1.2",
            (_, Family::V6) => "2001:2:0:1::2",
        })
    }

    /// Where its clients reach it.
    pub fn public_address(&self, bed: &Testbed, family: Family) -> IpAddr {
        match self.network {
            Network::Nat => bed.wire.addresses(family).server,
            _ => self.address(family),
        }
    }

    fn route(&self, bed: &Testbed) {
        for family in ["ipv4", "ipv6"] {
            bed.server.write(format!("/proc/sys/net/{family}/conf/all/forwarding"), "1").unwrap();
        }
        let [v4, v6] = Family::BOTH.map(|family| self.address(family));
        let chains = match self.network {
            Network::Nat => format!(
                "chain out {{ type nat hook postrouting priority 100; oif eth0 masquerade random; }};
                 chain in {{ type nat hook prerouting priority -100;
                     iif eth0 meta l4proto {{ tcp, udp }} th dport {PUBLISHED} dnat ip to {v4};
                     iif eth0 meta l4proto {{ tcp, udp }} th dport {PUBLISHED} dnat ip6 to {v6}; }}"
            ),
            _ => "chain through { type filter hook forward priority 0; ct state new accept; }".into(),
        };
        output_of(bed.server.command("nft").arg(format!("table inet lab {{ {chains}; }}")))
            .unwrap();
    }

    fn bridge(&self, bed: &Testbed) {
        let [v4, v6] = Family::BOTH.map(|family| self.address(family));
        let script = format!(
            "link set eth1 address 02:00:00:00:00:03
             address flush dev eth1
             address add {v4}/24 dev eth1
             address add {v6}/64 dev eth1 nodad"
        );
        self.host.ip(&script).unwrap();
        let script = "link add br0 type bridge mcast_snooping 0
                      link set eth0 master br0
                      link set eth1 master br0
                      link set br0 addrgenmode none
                      link set br0 up";
        bed.server.ip(script).unwrap();
        let ports = || bed.server.ip("-details link show master br0").unwrap();
        eventually("the bridge", || ports().matches("state forwarding").count() == 2);
    }
}
