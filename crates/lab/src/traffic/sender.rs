//! Puts frames on an interface, and knows how many really went.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::socket::{BATCH, PacketSocket};
use super::template::Template;
use crate::{Flood, Framing, Host, Packet};

/// How long an interface may refuse frames before it counts as dead.
const STALL: Duration = Duration::from_secs(60);

/// The receiving side's XDP program normally runs inside the send, on the sender's CPU.
#[derive(Debug)]
pub struct Sender {
    outlet: Outlet,
    framing: Framing,
}

#[derive(Debug)]
enum Outlet {
    Socket(PacketSocket),
    #[cfg(feature = "testing")]
    Tunnel(std::fs::File),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub packets: u64,
    /// From before the first packet until after the last.
    pub elapsed: Duration,
}

impl Sender {
    /// Sends out of an Ethernet interface of `host`.
    pub fn open(host: &Host, interface: &str) -> Result<Self> {
        let socket = PacketSocket::for_sending(host, interface)?;
        Ok(Self { outlet: Outlet::Socket(socket), framing: Framing::Ethernet })
    }

    #[cfg(feature = "testing")]
    pub(crate) fn to_tunnel(file: std::fs::File, framing: Framing) -> Self {
        Self { outlet: Outlet::Tunnel(file), framing }
    }

    /// Sends every frame, waiting while the interface's ring is full.
    pub fn send(&self, mut frames: &[impl AsRef<[u8]>]) -> Result<()> {
        let mut progress = Instant::now();
        while !frames.is_empty() {
            let taken = match &self.outlet {
                Outlet::Socket(socket) => socket.send(frames),
                #[cfg(feature = "testing")]
                Outlet::Tunnel(file) => {
                    std::io::Write::write(&mut &*file, frames[0].as_ref()).map(|_| 1)
                }
            };
            match taken.context("cannot send a frame")? {
                0 => {
                    ensure!(progress.elapsed() < STALL, "the interface takes no frames");
                    thread::yield_now();
                }
                taken => (frames, progress) = (&frames[taken..], Instant::now()),
            }
        }
        Ok(())
    }

    pub fn flood(&self, packet: &Packet, flood: Flood) -> Result<Sent> {
        let mut batch = vec![Template::new(packet, self.framing)?; BATCH];
        let mut sent = Sent::default();
        let start = Instant::now();
        while sent.packets < flood.count {
            let now = start.elapsed();
            let due = match flood.rate {
                Some(rate) => {
                    let rate = rate as f64;
                    let next = Duration::try_from_secs_f64(sent.packets as f64 / rate)?;
                    if next >= flood.duration {
                        break;
                    }
                    thread::sleep(next.saturating_sub(now));
                    let due = (start.elapsed().min(flood.duration).as_secs_f64() * rate).ceil();
                    (due as u64).clamp(sent.packets + 1, flood.count)
                }
                None => flood.count,
            };
            if now >= flood.duration {
                break;
            }
            let batch = &mut batch[..(due - sent.packets).min(BATCH as u64) as usize];
            for (index, frame) in (sent.packets..).zip(batch.iter_mut()) {
                frame.set_source(flood.sources.nth(packet.source, index));
            }
            self.send(batch)?;
            sent = Sent { packets: sent.packets + batch.len() as u64, elapsed: start.elapsed() };
        }
        Ok(sent)
    }
}
