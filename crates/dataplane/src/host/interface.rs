//! The network interfaces of this namespace.

use std::{collections::HashMap, net::IpAddr};

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use netlink_packet_core::{Emitable, NlasIterator, Parseable, ParseableParametrized};
use netlink_packet_route::{
    RouteNetlinkMessage,
    address::{AddressAttribute, AddressMessage, AddressScope},
    link::{LinkAttribute, LinkFlags, LinkHeader, LinkLayerType, LinkMessage, LinkXdp, Prop},
};
use ratelimit_api::report::XdpMode;

use super::{pppoe, tunnel::Tunnel};
use crate::netlink;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interface {
    pub name: String,
    pub(super) alternative_names: Vec<String>,
    pub index: u32,
    pub link_type: LinkLayerType,
    /// The type that `ip link add` takes, such as `bond`. A network card has none.
    pub(super) kind: Option<String>,
    /// Administratively, with or without a carrier.
    pub up: bool,
    pub has_carrier: bool,
    pub mtu: u32,
    /// Without link-local and loopback addresses.
    pub addresses: Vec<IpAddr>,
    /// The index of the bond or bridge that it is a member of.
    pub controller: Option<u32>,
    /// The index of the device that it was created on, if that is in this namespace.
    pub(super) parent: Option<u32>,
    /// `None` also if the tunnel's outer packets travel in another namespace.
    pub(super) tunnel: Option<Tunnel>,
    /// Whether it is a tunnel with a single peer, in whichever namespace.
    pub(super) has_one_peer: bool,
    /// How many PPPoE sessions run over it.
    pub(super) pppoe_sessions: usize,
    /// The id of the XDP program on it, whoever attached that.
    pub program: Option<u32>,
    pub mode: Option<XdpMode>,
}

pub struct Interfaces(pub(super) Vec<Interface>);

impl Interfaces {
    pub fn read() -> Result<Self> {
        let mut all: Vec<Interface> =
            netlink::dump(RouteNetlinkMessage::GetLink(LinkMessage::default()), Interface::parse)
                .context("cannot list the network interfaces")?;
        let mut addresses = global_addresses()?;
        let sessions = pppoe::sessions();
        for interface in &mut all {
            interface.pppoe_sessions = sessions.get(&interface.name).copied().unwrap_or_default();
            interface.addresses = addresses.remove(&interface.index).unwrap_or_default();
        }
        Ok(Self(all))
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Interface> {
        self.0.iter()
    }

    pub fn find(&self, name: &str) -> Option<&Interface> {
        self.iter().find(|it| it.is_called(name))
    }

    pub fn require(&self, name: &str) -> Result<&Interface> {
        self.find(name)
            .ok_or_else(|| anyhow!("there is no interface {name:?}; choose from {}", self.names()))
    }

    /// The first few names, for a message.
    pub fn names(&self) -> String {
        const SHOWN: usize = 12;
        let names = self.iter().take(SHOWN).map(|it| it.name.as_str());
        names.chain((self.0.len() > SHOWN).then_some("...")).join(", ")
    }
}

/// By the index of their interface.
fn global_addresses() -> Result<HashMap<u32, Vec<IpAddr>>> {
    let parse = |payload: &[u8]| {
        let AddressMessage { header, attributes, .. } = AddressMessage::parse(payload).ok()?;
        // On a point-to-point link, `Address` is the far end and `Local` follows it.
        let own = attributes.into_iter().rev().find_map(|attribute| match attribute {
            AddressAttribute::Local(address) | AddressAttribute::Address(address) => Some(address),
            _ => None,
        });
        (header.scope == AddressScope::Universe).then_some((header.index, own?))
    };
    let all: Vec<_> =
        netlink::dump(RouteNetlinkMessage::GetAddress(AddressMessage::default()), parse)
            .context("cannot list the interfaces' addresses")?;
    Ok(all.into_iter().into_group_map())
}

impl Interface {
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.alternative_names.iter().any(|it| it == name)
    }

    pub fn is_a(&self, kinds: &[&str]) -> bool {
        self.kind.as_deref().is_some_and(|kind| kinds.contains(&kind))
    }

    pub fn is_card(&self) -> bool {
        self.kind.is_none() && self.link_type == LinkLayerType::Ether
    }

    pub fn is_loopback(&self) -> bool {
        self.link_type == LinkLayerType::Loopback
    }

    /// Parses attribute by attribute: one that a newer kernel has extended must not hide the
    /// whole interface.
    fn parse(payload: &[u8]) -> Option<Self> {
        let header = LinkHeader::parse(payload).ok()?;
        let mut interface = Self {
            index: header.index,
            link_type: header.link_layer_type,
            up: header.flags.contains(LinkFlags::Up),
            has_carrier: header.flags.contains(LinkFlags::LowerUp),
            ..Self::default()
        };
        let mut rests_on_another_namespace = false;
        for attribute in NlasIterator::new(&payload[header.buffer_len()..]).map_while(Result::ok) {
            if attribute.kind() == libc::IFLA_LINKINFO {
                interface.read_kind(attribute.value());
                continue;
            }
            match LinkAttribute::parse_with_param(&attribute, header.interface_family) {
                Ok(LinkAttribute::IfName(name)) => interface.name = name,
                Ok(LinkAttribute::Mtu(mtu)) => interface.mtu = mtu,
                Ok(LinkAttribute::Controller(index)) => interface.controller = Some(index),
                Ok(LinkAttribute::Link(index)) => interface.parent = Some(index),
                Ok(LinkAttribute::LinkNetNsId(_)) => rests_on_another_namespace = true,
                Ok(LinkAttribute::Xdp(xdp)) => xdp.iter().for_each(|it| interface.read_xdp(it)),
                Ok(LinkAttribute::PropList(properties)) => {
                    interface.alternative_names.extend(properties.into_iter().filter_map(|it| {
                        if let Prop::AltIfName(name) = it { Some(name) } else { None }
                    }));
                }
                _ => {}
            }
        }
        if rests_on_another_namespace {
            (interface.parent, interface.tunnel) = (None, None);
        }
        Some(interface)
    }

    fn read_kind(&mut self, link_info: &[u8]) {
        for attribute in NlasIterator::new(link_info).map_while(Result::ok) {
            match (attribute.kind(), &self.kind) {
                (libc::IFLA_INFO_KIND, _) => {
                    let kind = String::from_utf8_lossy(attribute.value());
                    self.kind = Some(kind.trim_end_matches('\0').to_owned());
                }
                (libc::IFLA_INFO_DATA, Some(kind)) => {
                    self.tunnel = Tunnel::parse(kind, attribute.value());
                    self.has_one_peer = self.tunnel.is_some();
                }
                _ => {}
            }
        }
    }

    fn read_xdp(&mut self, attribute: &LinkXdp) {
        match *attribute {
            LinkXdp::DrvProgId(id) => (self.program, self.mode) = (Some(id), Some(XdpMode::Native)),
            LinkXdp::SkbProgId(id) => {
                (self.program, self.mode) = (Some(id), Some(XdpMode::Generic));
            }
            _ => {}
        }
    }
}
