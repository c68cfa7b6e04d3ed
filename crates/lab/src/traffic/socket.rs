//! Packet sockets.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, recv, setsockopt, socket, sockopt,
};

use crate::Host;

/// The most frames in one system call.
pub(super) const BATCH: usize = 64;

#[derive(Debug)]
pub(super) struct PacketSocket(OwnedFd);

impl PacketSocket {
    pub(super) fn for_sending(host: &Host, interface: &str) -> Result<Self> {
        let socket = Self::open(host)?;
        // With no queue in between, a full ring fails the send instead of losing the frame.
        socket.enable(libc::PACKET_QDISC_BYPASS)?;
        socket.bind(host, interface, 0)
    }

    pub(super) fn for_receiving(host: &Host, interface: &str) -> Result<Self> {
        let socket = Self::open(host)?;
        socket.enable(libc::PACKET_IGNORE_OUTGOING)?;
        setsockopt(&socket.0, sockopt::RcvBufForce, &(256 << 20))?;
        socket.bind(host, interface, libc::ETH_P_ALL as u16)
    }

    /// Sends the first of `frames`, at most a batch, and returns how many the interface took.
    pub(super) fn send(&self, frames: &[impl AsRef<[u8]>]) -> io::Result<usize> {
        // SAFETY: all zeroes is valid for both of these C structures.
        let (mut slices, mut messages): ([libc::iovec; BATCH], [libc::mmsghdr; BATCH]) =
            unsafe { std::mem::zeroed() };
        for ((frame, slice), message) in frames.iter().zip(&mut slices).zip(&mut messages) {
            slice.iov_base = frame.as_ref().as_ptr().cast_mut().cast();
            slice.iov_len = frame.as_ref().len();
            message.msg_hdr.msg_iov = slice;
            message.msg_hdr.msg_iovlen = 1;
        }
        let count = frames.len().min(BATCH) as u32;
        // SAFETY: the first `count` messages point to frames that outlive the call.
        let sent = unsafe { libc::sendmmsg(self.0.as_raw_fd(), messages.as_mut_ptr(), count, 0) };
        match Errno::result(sent) {
            Ok(sent) => Ok(sent as usize),
            Err(Errno::ENOBUFS | Errno::EAGAIN | Errno::EINTR) => Ok(0),
            Err(error) => Err(error.into()),
        }
    }

    /// The start of the next frame, if one is waiting.
    pub(super) fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        match recv(self.0.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
            Ok(length) => Ok(Some(&buffer[..length])),
            Err(Errno::EAGAIN | Errno::ENETDOWN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// How many frames found the socket full since the last call.
    pub(super) fn take_overflows(&self) -> io::Result<u32> {
        let mut stats = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let mut length = size_of_val(&stats) as libc::socklen_t;
        let (fd, value) = (self.0.as_raw_fd(), (&raw mut stats).cast());
        // SAFETY: `length` is the size of `stats`.
        Errno::result(unsafe {
            libc::getsockopt(fd, libc::SOL_PACKET, libc::PACKET_STATISTICS, value, &mut length)
        })?;
        Ok(stats.tp_drops)
    }

    fn open(host: &Host) -> Result<Self> {
        // Without a protocol, it receives nothing before `bind`.
        let open =
            || Ok(socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?);
        host.run(open).map(Self).context("cannot open a packet socket")
    }

    fn enable(&self, option: libc::c_int) -> nix::Result<()> {
        let on: libc::c_int = 1;
        let (fd, value, length) = (self.0.as_raw_fd(), (&raw const on).cast(), size_of_val(&on));
        // SAFETY: `length` is the size of `on`.
        Errno::result(unsafe { libc::setsockopt(fd, libc::SOL_PACKET, option, value, length as _) })
            .map(drop)
    }

    fn bind(self, host: &Host, interface: &str, protocol: u16) -> Result<Self> {
        let index = host.run(|| Ok(if_nametoindex(interface)?));
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: protocol.to_be(),
            sll_ifindex: index.with_context(|| format!("no interface {interface}"))?.cast_signed(),
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let (pointer, length) = ((&raw const address).cast(), size_of_val(&address));
        // SAFETY: `length` is the size of `address`.
        Errno::result(unsafe { libc::bind(self.0.as_raw_fd(), pointer, length as _) })?;
        Ok(self)
    }
}
