//! Dumps, requests and change notifications over netlink.

use std::{io, ops::ControlFlow};

use netlink_packet_core::{
    DoneBuffer, NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer, NetlinkMessage, NetlinkSerializable,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};

use crate::readiness::Readiness;

/// How often a dump is tried while the kernel reports that its table changed meanwhile.
const ATTEMPTS: usize = 10;

/// Collects what `parse` finds in the payload of each message of a dump.
pub fn dump<C, I>(request: RouteNetlinkMessage, parse: impl Fn(&[u8]) -> I) -> io::Result<C>
where
    I: IntoIterator,
    C: Default + Extend<I::Item>,
{
    let mut found = C::default();
    for _ in 0..ATTEMPTS {
        found = C::default();
        if visit_dump(NETLINK_ROUTE, request.clone().into(), |payload| {
            found.extend(parse(payload));
            ControlFlow::Continue(())
        })? {
            break;
        }
    }
    Ok(found)
}

/// Calls `each` with the payload of each message of a dump, until it breaks. Returns `false` if
/// the kernel's table changed meanwhile.
pub fn visit_dump(
    protocol: isize,
    request: NetlinkMessage<impl NetlinkSerializable>,
    mut each: impl FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<bool> {
    let socket = open(protocol)?;
    send(&socket, request, NLM_F_DUMP)?;

    let mut consistent = true;
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = datagram.as_slice();
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            consistent &= message.flags() & NLM_F_DUMP_INTR == 0;
            match message.message_type() {
                // Both start with an error code. A dump that fails halfway reports that in NLMSG_DONE.
                NLMSG_DONE | NLMSG_ERROR => return outcome(message.payload()).map(|()| consistent),
                _ if each(message.payload()).is_break() => return Ok(consistent),
                _ => {}
            }
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// Has the kernel add, replace or delete something.
pub fn change(request: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
    Requests::open()?.ask(request, flags | NLM_F_ACK).map(drop)
}

/// For requests that have one answer each.
pub struct Requests(Socket);

impl Requests {
    pub fn open() -> io::Result<Self> {
        open(NETLINK_ROUTE).map(Self)
    }

    /// Returns the answer's payload.
    pub fn ask(&self, request: RouteNetlinkMessage, flags: u16) -> io::Result<Vec<u8>> {
        send(&self.0, request.into(), flags)?;
        let (datagram, _) = self.0.recv_from_full()?;
        let message = NetlinkBuffer::new_checked(&datagram[..]).map_err(io::Error::other)?;
        if message.message_type() == NLMSG_ERROR {
            outcome(message.payload())?;
        }
        Ok(message.payload().to_vec())
    }
}

fn send(
    socket: &Socket,
    mut request: NetlinkMessage<impl NetlinkSerializable>,
    flags: u16,
) -> io::Result<()> {
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    socket.send(&bytes, 0).map(drop)
}

/// For a payload that starts with an error code.
fn outcome(payload: &[u8]) -> io::Result<()> {
    match DoneBuffer::new_checked(payload).map_err(io::Error::other)?.code() {
        0.. => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}

fn open(protocol: isize) -> io::Result<Socket> {
    let mut socket = Socket::new(protocol)?;
    socket.bind_auto()?;
    Ok(socket)
}

/// Says only that something has changed. The caller then takes a fresh dump, which is right even
/// if the kernel has dropped some notifications.
pub struct Notifications {
    socket: Socket,
    readiness: Readiness,
}

impl Notifications {
    pub fn of_interfaces() -> io::Result<Self> {
        Self::join(&[libc::RTNLGRP_LINK, libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV6_IFADDR])
    }

    /// Includes the links, since a tunnel's remote address is a setting of its link.
    pub fn of_addresses_and_routes() -> io::Result<Self> {
        Self::join(&[
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV6_ROUTE,
        ])
    }

    fn join(groups: &[u32]) -> io::Result<Self> {
        let socket = open(NETLINK_ROUTE)?;
        socket.set_non_blocking(true)?;
        groups.iter().try_for_each(|&group| socket.add_membership(group))?;
        Ok(Self { readiness: Readiness::of(&socket)?, socket })
    }

    /// Waits for a change, and takes all that are queued with it.
    pub async fn changed(&self) -> io::Result<()> {
        self.readiness.arrival().await?;
        loop {
            match self.socket.recv_from_full() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.raw_os_error() != Some(libc::ENOBUFS) => return Err(error),
                _ => {}
            }
        }
    }
}
