//! Tells the program the peers of the connections whose start it has not seen.

use std::thread;

use anyhow::Result;
use ratelimit_common::state::{Peers, State};
use tracing::warn;

use super::{Filter, filter::random, mapped::Mapped};
use crate::sockets;

impl Filter {
    /// Call before the program gets to see packets that it did not see so far. It then looks up
    /// every possible reply, until the next survey is done.
    pub fn doubt_peers(&self) {
        self.state().peers.survey.set(random() >> 1);
    }

    /// Starts a survey if one is due. It has a thread, since a million sockets take seconds.
    pub fn survey_peers(&mut self) -> Result<()> {
        let (due, own_ports) = (self.state().peers.survey.get(), self.control().own_ports.get());
        if own_ports.len == 0
            || due == Peers::COMPLETE
            || self.last_survey.replace(due) == Some(due)
        {
            return Ok(());
        }
        let state = Mapped::<State>::new(&self.maps.state)?;
        thread::Builder::new().spawn(move || {
            let peers = &state[0].peers;
            let surveyed = sockets::for_each_tcp(|port, peer| {
                if own_ports.contains(port) {
                    peers.add(peer.into());
                }
            });
            match surveyed {
                Ok(()) => _ = peers.survey.replace(due, Peers::COMPLETE),
                Err(cause) => {
                    warn!("cannot list the TCP sockets, so ACK floods cost more: {cause}")
                }
            }
        })?;
        Ok(())
    }
}
