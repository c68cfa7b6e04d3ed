//! Counts the frames that reach a host's network stack, which is after XDP.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use etherparse::{LaxNetSlice, LaxSlicedPacket};

use super::socket::PacketSocket;
use crate::{Framing, Host};

/// The socket is emptied in rounds: waking for each frame would slow the sender.
const ROUND: Duration = Duration::from_millis(10);

/// Delivered frames.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// All of them, also those without a readable IP source.
    pub packets: u64,
    pub by_source: HashMap<IpAddr, u64>,
}

impl Tally {
    pub fn of(&self, source: IpAddr) -> u64 {
        self.by_source.get(&source).copied().unwrap_or(0)
    }
}

#[derive(Debug)]
pub struct Receiver(Arc<Inbox>);

#[derive(Debug)]
struct Inbox {
    socket: PacketSocket,
    framing: Framing,
    tally: Mutex<Tally>,
}

impl Receiver {
    pub fn open(host: &Host, interface: &str, framing: Framing) -> Result<Self> {
        let socket = PacketSocket::for_receiving(host, interface)?;
        let inbox = Arc::new(Inbox { socket, framing, tally: Mutex::default() });
        let weak = Arc::downgrade(&inbox);
        thread::spawn(move || {
            while Weak::upgrade(&weak).is_some_and(|inbox| inbox.drain().is_ok()) {
                thread::sleep(ROUND);
            }
        });
        Ok(Self(inbox))
    }

    /// What was delivered since the last call. Fails rather than miscount.
    pub fn take(&self) -> Result<Tally> {
        let tally = std::mem::take(&mut *self.0.drain()?);
        let missed = self.0.socket.take_overflows()?;
        ensure!(missed == 0, "the receiver fell behind and missed {missed} frames");
        Ok(tally)
    }
}

impl Inbox {
    fn drain(&self) -> Result<MutexGuard<'_, Tally>> {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        let mut headers = [0; 128];
        while let Some(frame) = self.socket.receive(&mut headers)? {
            tally.packets += 1;
            if let Some(source) = source_of(frame, self.framing) {
                *tally.by_source.entry(source).or_default() += 1;
            }
        }
        Ok(tally)
    }
}

fn source_of(frame: &[u8], framing: Framing) -> Option<IpAddr> {
    let packet = match framing {
        Framing::Ethernet => LaxSlicedPacket::from_ethernet(frame).ok()?,
        Framing::Ip => LaxSlicedPacket::from_ip(frame).ok()?,
    };
    match packet.net? {
        LaxNetSlice::Ipv4(ip) => Some(ip.header().source_addr().into()),
        LaxNetSlice::Ipv6(ip) => Some(ip.header().source_addr().into()),
        LaxNetSlice::Arp(_) => None,
    }
}
