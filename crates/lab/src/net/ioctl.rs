//! What `ip` cannot do to an interface.

use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, ensure};
use libc::{c_char, ifreq};
use nix::errno::Errno;

/// Makes the kernel finish checksums, and so also cut segments, before `interface` sends:
/// the other end then sees packets as they would come off a cable.
pub(super) fn disable_offloads(interface: &str) -> Result<()> {
    const ETHTOOL_STXCSUM: u32 = 0x17;
    let mut command_and_value = [ETHTOOL_STXCSUM, 0];
    let mut request = request_for(interface)?;
    request.ifr_ifru.ifru_data = command_and_value.as_mut_ptr().cast();
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    // SAFETY: the request points to a `struct ethtool_value` that outlives the call.
    unsafe { call(&socket, libc::SIOCETHTOOL as _, &mut request) }.context("cannot set offloads")
}

pub(super) fn request_for(interface: &str) -> Result<ifreq> {
    ensure!(interface.len() < libc::IFNAMSIZ, "the interface name {interface} is too long");
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(interface.bytes()) {
        *slot = byte as c_char;
    }
    Ok(request)
}

/// # Safety
/// `code` must take an `ifreq`, and any pointer that it reads from `request` must be valid.
pub(super) unsafe fn call(
    file: impl AsFd,
    code: libc::Ioctl,
    request: &mut ifreq,
) -> nix::Result<()> {
    // SAFETY: by this function's contract.
    Errno::result(unsafe { libc::ioctl(file.as_fd().as_raw_fd(), code, request) }).map(drop)
}
