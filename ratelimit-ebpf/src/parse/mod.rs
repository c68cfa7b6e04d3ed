//! Reads what the policy needs from a frame's headers.
//!
//! [`plain`] reads the usual frames in place. [`any`] reads all others, wherever their bytes are.

mod any;
mod ip;
pub mod plain;
pub mod sent;
mod transport;

use core::{
    intrinsics::{likely, unlikely},
    mem::MaybeUninit,
};

use aya_ebpf::{helpers::bpf_xdp_get_buff_len, programs::XdpContext};
use ratelimit_common::{
    address::{Address, Family},
    flow::{Flow, Fragments},
    policy::Transport,
};

use self::transport::{ECHO_IDENTIFIER_AT, TCP_ACKNOWLEDGED_AT, UDP_LENGTH_AT};
pub use self::{
    any::{Frame, Parsed, parse},
    ip::IpHeader,
    transport::{ICMP_HEADER_LEN, Icmp, Service},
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
    /// The protocol, and the port or an echo's identifier. That is arbitrary if there is neither.
    fn local_end(&self) -> (u8, u16);
    /// Of a TCP segment.
    fn acknowledged(&self) -> u32;

    #[inline(always)]
    fn flow(&self) -> Flow {
        let ((protocol, local_port), remote_port) =
            (self.local_end(), self.service().source_port as u16);
        Flow {
            local: self.destination(),
            remote: self.sender(),
            local_port,
            remote_port,
            protocol: protocol.into(),
        }
    }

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
    pub charge: Charge,
    pub service: Service,
    pub fragment: Fragment,
    /// Where the transport header starts in the frame. Only [`parse`] sets it.
    pub payload_at: u32,
    local_port: u32,
    acknowledged: u32,
    /// Of `source`.
    pub family: Family,
    pub ip_version: Family,
}

/// What a packet takes from its limits. The first fragment of a UDP datagram pays for all of them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Charge {
    pub packets: u32,
    pub bytes: u32,
}

impl Charge {
    /// The transport header is `offset` bytes into `packet`, which is `len` bytes long.
    #[inline(always)]
    fn of(
        packet: impl Bytes,
        offset: u32,
        len: u32,
        (fragment, service): (Fragment, Service),
    ) -> Self {
        if likely(!fragment.is_first()) || !service.is(Transport::UDP) {
            return Self { packets: 1, bytes: len };
        }
        let whole = u32::from(packet.u16_at(offset + UDP_LENGTH_AT).unwrap_or_default());
        let packets = whole.div_ceil(len.saturating_sub(offset).max(1)).clamp(1, Fragments::MOST);
        Self { packets, bytes: (whole + packets * offset).max(len) }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fragment {
    pub identification: u32,
    /// In units of 8 bytes.
    pub offset: u16,
    /// Zero in the last fragment.
    pub has_more: u16,
}

impl Fragment {
    pub const NONE: Self = Self { identification: 0, offset: 0, has_more: 0 };

    #[inline(always)]
    pub fn is_later(self) -> bool {
        self.offset != 0
    }

    #[inline(always)]
    pub fn is_first(self) -> bool {
        self.has_more != 0 && !self.is_later()
    }
}

impl Packet {
    /// Fills in what follows from the transport header, which is `offset` bytes into `packet`. Call it
    /// when the length, the service and the fragment are set.
    #[inline(always)]
    fn read_transport(&mut self, packet: impl Bytes, offset: u32) {
        self.local_port = self.service.port;
        self.charge = Charge::of(packet, offset, self.len, (self.fragment, self.service));
        if self.service.is(Transport::TCP) {
            self.acknowledged = packet.u32_at(offset + TCP_ACKNOWLEDGED_AT).unwrap_or_default();
        } else if unlikely(self.service.icmp == Icmp::ECHO_REPLY) {
            self.local_port = packet.u16_at(offset + ECHO_IDENTIFIER_AT).unwrap_or_default().into();
        }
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
    fn local_end(&self) -> (u8, u16) {
        (self.service.transport.protocol(), self.local_port as u16)
    }

    #[inline(always)]
    fn acknowledged(&self) -> u32 {
        self.acknowledged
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

    #[inline(always)]
    fn u32_at(self, offset: u32) -> Option<u32> {
        self.u16_pair_at(offset).map(|(high, low)| u32::from(high) << 16 | u32::from(low))
    }
}

/// Bytes that are copied out with a helper. `T` must be valid for any bytes.
pub trait Load: Copy {
    fn load_into<T>(self, offset: u32, place: &mut MaybeUninit<T>) -> Option<&T>;

    #[inline(always)]
    fn load<T>(self, offset: u32) -> Option<T> {
        let mut place = Aligned(MaybeUninit::uninit());
        // SAFETY: the value is plain bytes, and its place is not used again.
        self.load_into(offset, &mut place.0).map(|it| unsafe { core::ptr::read(it) })
    }
}

/// The verifier allows only aligned loads from the stack.
#[repr(C, align(8))]
struct Aligned<T>(T);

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
pub mod ether {
    use ratelimit_common::address::Family;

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

    #[inline(always)]
    pub fn family(ether_type: u16) -> Option<Family> {
        matches!(ether_type, IPV4 | IPV6).then(|| Family::from_bit((ether_type == IPV6).into()))
    }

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
