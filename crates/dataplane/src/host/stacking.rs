//! Which interfaces pass their received packets up to which others.

use std::collections::BTreeSet;

use itertools::Itertools;
use netlink_packet_route::link::LinkLayerType;

use super::{Interface, Interfaces, tunnel::Tunnel};

/// The kinds of device that receive a share of one parent's frames.
const ON_A_PARENT: [&str; 5] = ["vlan", "macvlan", "macvtap", "ipvlan", "ipvtap"];
/// The kernel's own limit on stacking. Tunnels can even be bound to each other in a circle.
const DEEPEST: usize = 8;

/// How an interface's packets relate to the other interfaces that are to be protected.
#[derive(Debug, Default, PartialEq)]
pub struct Overlap {
    /// The protected interfaces below it. Their filters have judged some of its packets.
    pub protected: BTreeSet<String>,
    /// The interfaces at the bottom by which packets reach it without meeting a filter.
    pub unprotected: BTreeSet<String>,
}

impl Overlap {
    /// Why the interface `name` cannot be protected, if only some of its packets have met a filter.
    pub fn refusal(&self, name: &str) -> Option<String> {
        let [protected, unprotected] =
            [&self.protected, &self.unprotected].map(|names| names.iter().join(", "));
        (!protected.is_empty() && !unprotected.is_empty()).then(|| {
            format!(
                "packets that reach {name} through {protected} would be counted twice, and those \
                 through {unprotected} once; name either {name} or the interfaces below it"
            )
        })
    }
}

impl Interfaces {
    /// `names` are the interfaces that are to be protected.
    pub fn overlap(&self, interface: &Interface, names: &[String]) -> Overlap {
        let (mut overlap, mut level) = (Overlap::default(), self.below(interface));
        for _ in 0..DEEPEST {
            for lower in std::mem::take(&mut level) {
                let next = self.below(lower);
                if let Some(name) = names.iter().find(|name| lower.is_called(name)) {
                    overlap.protected.insert(name.clone());
                } else if next.is_empty() {
                    overlap.unprotected.insert(lower.name.clone());
                } else {
                    level.extend(next);
                }
            }
        }
        overlap
    }

    /// The bond or bridge that `interface` is a member of, and the VLANs and the like on it.
    pub fn above<'a>(&'a self, interface: &'a Interface) -> impl Iterator<Item = &'a Interface> {
        self.iter().filter(|upper| upper.receives_from(interface))
    }

    /// `interface`, and every device that is stacked on it at any height.
    pub fn stack_on<'a>(&'a self, interface: &'a Interface) -> Vec<&'a Interface> {
        let uppers = self.above(interface).flat_map(|upper| self.stack_on(upper));
        uppers.chain([interface]).collect()
    }

    /// The indexes of the interfaces `names`, and of all that get packets through them.
    pub fn filtered_by(&self, names: &[String]) -> BTreeSet<u32> {
        let is_filtered = |it: &&Interface| {
            // A host can have thousands of veths, and nothing is below one.
            names.iter().any(|name| it.is_called(name))
                || !it.is_a(&["veth"]) && !self.overlap(it, names).protected.is_empty()
        };
        self.iter().filter(is_filtered).map(|it| it.index).collect()
    }

    fn below<'a>(&'a self, interface: &Interface) -> Vec<&'a Interface> {
        match interface.tunnel {
            Some(tunnel) => self.below_tunnel(interface, tunnel),
            None if interface.is_ppp() => self.below_ppp(),
            None if interface.is_a(&["openvswitch"]) => self.below_open_vswitch(),
            None => self.iter().filter(|lower| interface.receives_from(lower)).collect(),
        }
    }

    /// The kernel does not say which PPP device has which PPPoE session. If there are more devices
    /// than sessions, any may be a modem or a VPN, and so each needs a filter of its own.
    fn below_ppp(&self) -> Vec<&Interface> {
        let sessions: usize = self.iter().map(|it| it.pppoe_sessions).sum();
        let all_are_pppoe = self.iter().filter(|it| it.is_ppp()).count() <= sessions;
        self.iter().filter(|it| all_are_pppoe && it.pppoe_sessions > 0).collect()
    }

    /// To the kernel, the ports of all its bridges are members of one device, `ovs-system`.
    fn below_open_vswitch(&self) -> Vec<&Interface> {
        let switches = self.iter().filter(|it| it.is_a(&["openvswitch"]));
        switches.flat_map(|switch| self.iter().filter(|it| switch.receives_from(it))).collect()
    }

    fn below_tunnel(&self, interface: &Interface, tunnel: Tunnel) -> Vec<&Interface> {
        if let Some(bound) = self.iter().find(|it| Some(it.index) == interface.parent) {
            return vec![bound];
        }
        // The tunnel's packets come in where its local address is. If that is on the loopback or
        // a dummy device, or not given, they may come in on any Ethernet interface in use.
        let real = self.iter().filter(|it| !it.is_loopback() && !it.is_a(&["dummy"]));
        match real.clone().find(|it| it.addresses.iter().any(|&own| Some(own) == tunnel.local)) {
            Some(holder) => vec![holder],
            None => real
                .filter(|it| it.link_type == LinkLayerType::Ether && !it.addresses.is_empty())
                .collect(),
        }
    }
}

impl Interface {
    fn is_ppp(&self) -> bool {
        self.link_type == LinkLayerType::Ppp
    }

    fn receives_from(&self, lower: &Self) -> bool {
        let is_member = lower.controller == Some(self.index) && !self.is_a(&["vrf"]);
        is_member || self.is_a(&ON_A_PARENT) && self.parent == Some(lower.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(index: u32, name: &str, kind: Option<&str>) -> Interface {
        let link_type = if kind == Some("ppp") { LinkLayerType::Ppp } else { LinkLayerType::Ether };
        let (name, kind) = (name.to_owned(), kind.map(str::to_owned));
        Interface { index, name, kind, link_type, ..Interface::default() }
    }

    /// The protected and the unprotected interfaces below `name`, if eth0 is protected.
    fn below(host: &Interfaces, name: &str) -> [String; 2] {
        let overlap = host.overlap(host.find(name).unwrap(), &["eth0".into(), name.into()]);
        [overlap.protected, overlap.unprotected].map(|names| names.iter().join(" "))
    }

    #[test]
    fn ppp_rests_on_the_cards_with_sessions_unless_it_may_be_no_pppoe() {
        let vlan = device(2, "vlan7", Some("vlan"));
        let mut host = Interfaces(vec![
            device(1, "eth0", None),
            Interface { parent: Some(1), pppoe_sessions: 1, ..vlan },
            device(3, "ppp0", Some("ppp")),
        ]);
        assert_eq!(below(&host, "ppp0"), ["eth0", ""]);
        host.0.push(device(4, "ppp1", Some("ppp")));
        assert_eq!(below(&host, "ppp1"), ["", ""]);
        host.0.push(Interface { pppoe_sessions: 1, ..device(5, "eth1", None) });
        assert_eq!(below(&host, "ppp1"), ["eth0", "eth1"]);
    }

    #[test]
    fn a_bridge_of_open_vswitch_rests_on_its_ports() {
        let port = |index, name| Interface { controller: Some(2), ..device(index, name, None) };
        let mut host = Interfaces(vec![
            port(1, "eth0"),
            device(2, "ovs-system", Some("openvswitch")),
            device(3, "br-ex", Some("openvswitch")),
            device(4, "eth1", None),
        ]);
        assert_eq!(below(&host, "br-ex"), ["eth0", ""]);
        host.0.push(port(5, "tap0"));
        assert_eq!(below(&host, "br-ex"), ["eth0", "tap0"]);
    }
}
