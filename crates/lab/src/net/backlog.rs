//! Waits for frames that an interface has counted but the kernel has not processed yet.

use std::net::UdpSocket;

use anyhow::Result;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::{Host, wait_until};

/// Each CPU has one queue of received frames for all namespaces, and works through it in order.
/// So once a datagram has crossed the loopback of `host` on every CPU, all earlier frames are done.
pub(super) fn flush_backlogs(host: &Host) -> Result<()> {
    host.run(|| {
        let allowed = sched_getaffinity(Pid::this())?;
        for cpu in (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
            let mut only = CpuSet::new();
            only.set(cpu)?;
            sched_setaffinity(Pid::from_raw(0), &only)?;
            let socket = UdpSocket::bind("127.0.0.1:0")?;
            socket.connect(socket.local_addr()?)?;
            socket.set_nonblocking(true)?;
            // A full queue drops the datagram, so each try sends another.
            wait_until("the kernel to process its backlog", || {
                socket.send(&[0])?;
                Ok(socket.recv(&mut [0]).is_ok())
            })?;
        }
        Ok(())
    })
}
