//! Tells the program the peers of the connections whose start it has not seen.

use std::{sync::Arc, thread};

use anyhow::Result;
use ratelimit_common::state::Peers;
use tracing::warn;

use super::{maps::Maps, sys::random};
use crate::sockets;

pub struct PeerScanner {
    maps: Arc<Maps>,
    last_rescan: Option<u64>,
}

impl PeerScanner {
    pub(super) fn new(maps: Arc<Maps>) -> Self {
        Self { maps, last_rescan: None }
    }

    /// Call before the program gets to see packets that it did not see so far.
    pub fn mark_incomplete(&self) {
        self.maps.state().peers.mark_incomplete(random());
    }

    /// Starts a rescan if one is due. It has a thread, since a million sockets take seconds.
    pub fn rescan(&mut self) -> Result<()> {
        let (due, own_ports) =
            (self.maps.state().peers.rescan.get(), self.maps.control().own_ports.get());
        if own_ports.len == 0
            || due == Peers::COMPLETE
            || self.last_rescan.replace(due) == Some(due)
        {
            return Ok(());
        }
        let maps = self.maps.clone();
        thread::Builder::new().spawn(move || {
            let peers = &maps.state().peers;
            let scanned = sockets::for_each_tcp(|port, peer| {
                if own_ports.contains(port) {
                    peers.add(peer.into());
                }
            });
            match scanned {
                Ok(()) => _ = peers.rescan.replace(due, Peers::COMPLETE),
                Err(cause) => {
                    warn!("cannot list the TCP sockets, so ACK floods cost more: {cause}")
                }
            }
        })?;
        Ok(())
    }
}
