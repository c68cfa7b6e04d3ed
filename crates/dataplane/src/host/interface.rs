//! The network interfaces of this namespace.

use anyhow::{Context, Result, anyhow};
use netlink_packet_core::{Emitable, NlasIterator, ParseableParametrized};
use netlink_packet_route::{
    RouteNetlinkMessage,
    link::{LinkAttribute, LinkFlags, LinkHeader, LinkLayerType, LinkMessage, LinkXdp, Prop},
};
use ratelimit_api::report::XdpMode;

use crate::netlink;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interface {
    pub name: String,
    alternative_names: Vec<String>,
    pub index: u32,
    pub link_type: LinkLayerType,
    /// Administratively, with or without a carrier.
    pub up: bool,
    pub mtu: u32,
    /// The id of the XDP program on it, whoever attached that.
    pub program: Option<u32>,
    pub mode: Option<XdpMode>,
}

pub struct Interfaces(Vec<Interface>);

impl Interfaces {
    pub fn read() -> Result<Self> {
        netlink::dump(RouteNetlinkMessage::GetLink(LinkMessage::default()), Interface::parse)
            .map(Self)
            .context("cannot list the network interfaces")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Interface> {
        self.0.iter()
    }

    pub fn find(&self, name: &str) -> Option<&Interface> {
        self.iter().find(|it| it.name == name || it.alternative_names.iter().any(|n| n == name))
    }

    pub fn require(&self, name: &str) -> Result<&Interface> {
        self.find(name)
            .ok_or_else(|| anyhow!("there is no interface {name:?}; choose from {}", self.names()))
    }

    /// The first few names, for a message.
    pub fn names(&self) -> String {
        const SHOWN: usize = 12;
        let names = self.iter().take(SHOWN).map(|it| it.name.as_str());
        names.chain((self.0.len() > SHOWN).then_some("...")).collect::<Vec<_>>().join(", ")
    }
}

impl Interface {
    /// Parses attribute by attribute: one that a newer kernel has extended must not hide the
    /// whole interface.
    fn parse(payload: &[u8]) -> Option<Self> {
        let header = LinkHeader::parse(payload).ok()?;
        let mut interface = Self {
            index: header.index,
            link_type: header.link_layer_type,
            up: header.flags.contains(LinkFlags::Up),
            ..Self::default()
        };
        for attribute in NlasIterator::new(&payload[header.buffer_len()..]).map_while(Result::ok) {
            match LinkAttribute::parse_with_param(&attribute, header.interface_family) {
                Ok(LinkAttribute::IfName(name)) => interface.name = name,
                Ok(LinkAttribute::Mtu(mtu)) => interface.mtu = mtu,
                Ok(LinkAttribute::Xdp(xdp)) => xdp.iter().for_each(|it| interface.note_xdp(it)),
                Ok(LinkAttribute::PropList(properties)) => {
                    interface.alternative_names.extend(properties.into_iter().filter_map(|it| {
                        if let Prop::AltIfName(name) = it { Some(name) } else { None }
                    }));
                }
                _ => {}
            }
        }
        Some(interface)
    }

    fn note_xdp(&mut self, attribute: &LinkXdp) {
        match *attribute {
            LinkXdp::DrvProgId(id) => (self.program, self.mode) = (Some(id), Some(XdpMode::Native)),
            LinkXdp::SkbProgId(id) => {
                (self.program, self.mode) = (Some(id), Some(XdpMode::Generic));
            }
            _ => {}
        }
    }
}
