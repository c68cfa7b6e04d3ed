//! Untagged Ethernet and an IP header of the usual length: nearly every packet. Each field is at a
//! fixed offset, and is read only when something asks for it.

use core::intrinsics::{likely, unlikely};

use aya_ebpf::programs::XdpContext;
use network_types::{
    eth::{EthHdr, EtherType},
    ip::{Ipv4Hdr, Ipv6Hdr},
};
use ratelimit_common::{
    address::{Address, Family},
    policy::Control,
};

use super::{
    Headers, Service,
    cursor::Cursor,
    ip_len,
    network::IpHeader,
    transport::{DHCP_CLIENT, Ports},
};
use crate::maps::setting;

/// What is done with a frame. Each family gets its own copy of the code, with no merging of values.
pub trait Visitor {
    type Output;

    fn plain(self, packet: Plain<impl IpHeader>) -> Self::Output;
    fn other(self) -> Self::Output;
}

pub struct Plain<Ip: 'static> {
    start: &'static Start<Ip>,
    cursor: Cursor,
}

#[repr(C)]
struct Start<Ip> {
    ip: Ip,
    /// Whatever is there, if the packet has none.
    ports: Ports,
}

#[inline(always)]
pub fn visit<V: Visitor>(ctx: &XdpContext, visitor: V) -> V::Output {
    let mut cursor = Cursor::new(ctx);
    if likely(setting!(raw_ip) == 0)
        && let Some(&EthHdr { ether_type, .. }) = cursor.take()
    {
        if likely(ether_type == EtherType::Ipv4 as u16) {
            if let Some(packet) = Plain::<Ipv4Hdr>::at(cursor) {
                return visitor.plain(packet);
            }
        } else if likely(ether_type == EtherType::Ipv6 as u16)
            && let Some(packet) = Plain::<Ipv6Hdr>::at(cursor)
        {
            return visitor.plain(packet);
        }
    }
    visitor.other()
}

impl<Ip: IpHeader> Plain<Ip> {
    #[inline(always)]
    fn at(cursor: Cursor) -> Option<Self> {
        let start = cursor.peek::<Start<Ip>>()?;
        likely(start.ip.is_plain()).then_some(Self { start, cursor })
    }

    #[inline(always)]
    pub fn len(&self, ctx: &XdpContext) -> u32 {
        ip_len(ctx, self.start.ip.claimed_len(), self.cursor.remaining())
    }

    /// Whether it may be a reply or a DHCP answer, which a cached drop need not apply to.
    #[inline(always)]
    pub fn may_be_spared(&self, control: &Control) -> bool {
        let port = self.start.ports.destination();
        unlikely(port == DHCP_CLIENT)
            || (unlikely(control.own_ports.get().contains(port)) && self.may_be_reply(control))
    }
}

impl<Ip: IpHeader> Headers for Plain<Ip> {
    #[inline(always)]
    fn family(&self) -> Family {
        Ip::FAMILY
    }

    #[inline(always)]
    fn source(&self) -> Address {
        self.start.ip.source()
    }

    #[inline(always)]
    fn destination(&self) -> Address {
        self.start.ip.destination()
    }

    #[inline(always)]
    fn service(&self) -> Service {
        self.start.ip.service(self.cursor, size_of::<Ip>() as u32, self.start.ip.protocol())
    }
}
