//! Reads what the policy needs from a frame's headers.
//!
//! [`plain`] reads the usual frames in place. [`any`] reads all others, wherever their bytes are.

mod any;
mod ip;
pub mod plain;
mod transport;

use core::intrinsics::likely;

use aya_ebpf::{helpers::bpf_xdp_get_buff_len, programs::XdpContext};
use ratelimit_common::address::{Address, Family};

pub use self::{
    any::{Parsed, parse},
    ip::IpHeader,
    transport::Service,
};
use crate::maps;

/// All that a policy can tell packets apart by, but for their length.
pub trait Headers {
    /// Of the IP header, and so of `sender` and `destination`.
    fn ip_version(&self) -> Family;
    /// The source address in the IP header.
    fn sender(&self) -> Address;
    fn destination(&self) -> Address;
    fn service(&self) -> Service;

    /// The address that is judged: the sender's, or behind NAT64 the IPv4 one that it stands for.
    #[inline(always)]
    fn source(&self) -> (Family, Address) {
        (self.ip_version(), self.sender())
    }
}

#[repr(C)]
pub struct Packet {
    pub source: Address,
    pub sender: Address,
    pub destination: Address,
    /// Of the IP packet.
    pub len: u32,
    pub service: Service,
    /// Of `source`.
    pub family: Family,
    pub ip_version: Family,
}

impl Packet {
    #[inline(always)]
    pub fn set(&mut self, headers: &impl Headers, len: u32) {
        (self.family, self.source) = headers.source();
        (self.ip_version, self.sender) = (headers.ip_version(), headers.sender());
        (self.destination, self.service, self.len) =
            (headers.destination(), headers.service(), len);
    }

    #[inline(always)]
    pub fn is_translated(&self) -> bool {
        self.family != self.ip_version
    }
}

impl Headers for Packet {
    #[inline(always)]
    fn ip_version(&self) -> Family {
        self.ip_version
    }

    #[inline(always)]
    fn sender(&self) -> Address {
        self.sender
    }

    #[inline(always)]
    fn destination(&self) -> Address {
        self.destination
    }

    #[inline(always)]
    fn service(&self) -> Service {
        self.service
    }

    #[inline(always)]
    fn source(&self) -> (Family, Address) {
        (self.family, self.source)
    }
}

/// The bytes from some point of a frame on. Each method returns `None` past the frame's end.
pub trait Bytes: Copy {
    fn u16_at(self, offset: u32) -> Option<u16>;
    /// Two numbers in a row.
    fn u16_pair_at(self, offset: u32) -> Option<(u16, u16)>;
}

/// Reads a header field with one load. The compiler would take it a byte at a time.
macro_rules! big_endian {
    ($number:ty, $field:expr) => {{
        let field: &[u8; size_of::<$number>()] = $field;
        // SAFETY: the sizes agree. BPF has one load instruction for any alignment, and the verifier
        // refuses the program on a processor that cannot do this one.
        <$number>::from_be(unsafe { field.as_ptr().cast::<$number>().read_volatile() })
    }};
}
use big_endian;

/// The length of an IP packet: what the frame holds from the IP header on. The length that the
/// header claims counts only in a frame so short that Ethernet has padded it.
#[inline(always)]
fn ip_len(ctx: &XdpContext, offset: u32, claimed: u32) -> u32 {
    const PADDED_LEN: u32 = 46;
    let actual = frame_len(ctx).saturating_sub(offset);
    if likely(actual > PADDED_LEN) || !(20..=actual).contains(&claimed) { actual } else { claimed }
}

#[inline(always)]
pub fn frame_len(ctx: &XdpContext) -> u32 {
    match maps::test_input() {
        Some(input) => input.frame_len.get(),
        // SAFETY: the context is the one that the kernel passed in.
        None => unsafe { bpf_xdp_get_buff_len(ctx.ctx) as u32 },
    }
}

/// EtherTypes.
mod ether {
    pub const IPV4: u16 = network_types::eth::EtherType::Ipv4 as u16;
    pub const IPV6: u16 = network_types::eth::EtherType::Ipv6 as u16;

    /// Like the two above, all are in the byte order of the wire.
    pub const VLAN: u16 = 0x8100u16.to_be();
    pub const SERVICE_VLAN: u16 = 0x88a8u16.to_be();
    pub const OLD_SERVICE_VLAN: u16 = 0x9100u16.to_be();
    pub const PPPOE_SESSION: u16 = 0x8864u16.to_be();
    pub const MPLS: u16 = 0x8847u16.to_be();
    pub const MPLS_MULTICAST: u16 = 0x8848u16.to_be();
    /// Ethernet within GRE.
    pub const ETHERNET: u16 = 0x6558u16.to_be();
    pub const OTHER: u16 = 0;

    /// For a packet that starts with its IP header.
    #[inline(always)]
    pub fn of_ip_version(first_byte: u8) -> u16 {
        match first_byte >> 4 {
            4 => IPV4,
            6 => IPV6,
            _ => OTHER,
        }
    }
}
