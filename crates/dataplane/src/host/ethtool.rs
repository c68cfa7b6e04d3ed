//! Queries through the ethtool ioctl. The newer netlink interface cannot name the driver.

use std::{
    ffi::CStr,
    os::{fd::AsRawFd, unix::net::UnixDatagram},
};

// From linux/ethtool.h.
const GET_DRIVER_INFO: u32 = 0x03;
const GET_COALESCE: u32 = 0x0e;
const GET_FLAGS: u32 = 0x25;
const GET_CHANNELS: u32 = 0x3c;
const FLAG_LRO: u32 = 1 << 15;

/// Queues of one kind.
pub struct Channels {
    /// As `ethtool -L` spells it.
    pub kinds: &'static [&'static str],
    pub used: u32,
    pub max: u32,
}

pub fn driver(interface: &str) -> Option<String> {
    let info = query::<49>(interface, GET_DRIVER_INFO)?;
    let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(&info[1..9])).ok()?;
    Some(name.to_string_lossy().into_owned())
}

/// Whether the card merges received segments.
pub fn large_receive_offload(interface: &str) -> Option<bool> {
    query(interface, GET_FLAGS).map(|[_, flags]| flags & FLAG_LRO != 0)
}

/// Whether the card has settings for interrupt coalescing.
pub fn can_coalesce(interface: &str) -> bool {
    query::<23>(interface, GET_COALESCE).is_some()
}

pub fn channels(interface: &str) -> Option<Channels> {
    let [_, _, max_tx, _, max_combined, _, tx, _, combined] = query(interface, GET_CHANNELS)?;
    Some(match max_combined {
        0 => Channels { kinds: &["rx", "tx"], used: tx, max: max_tx },
        max => Channels { kinds: &["combined"], used: combined, max },
    })
}

/// `WORDS` is the size of the structure that the kernel fills in for `command`.
fn query<const WORDS: usize>(interface: &str, command: u32) -> Option<[u32; WORDS]> {
    let mut data = [0; WORDS];
    data[0] = command;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: data.as_mut_ptr().cast() },
    };
    let name = request.ifr_name[..libc::IFNAMSIZ - 1].get_mut(..interface.len())?;
    name.copy_from_slice(bytemuck::cast_slice(interface.as_bytes()));
    let socket = UnixDatagram::unbound().ok()?;
    // SAFETY: `request` has a terminated name and points to `data`, which outlives the call and
    // has the size of the structure that each of the commands above writes.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    (result == 0).then_some(data)
}
