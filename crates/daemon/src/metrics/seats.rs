//! Bounds the connections without letting idle ones keep a scraper out.

use std::{cmp::Reverse, net::IpAddr};

use itertools::Itertools;
use tokio::task::AbortHandle;

const SEATS: usize = 64;

/// Oldest first.
#[derive(Default)]
pub struct Seats(Vec<(IpAddr, AbortHandle)>);

impl Seats {
    /// Runs `connection`. If no seat is free, the peer that has the most loses its oldest.
    pub fn take(&mut self, peer: IpAddr, connection: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|(_, task)| !task.is_finished());
        if self.0.len() >= SEATS {
            let held = self.0.iter().counts_by(|&(peer, _)| peer);
            if let Some(loser) = self.0.iter().position_min_by_key(|it| Reverse(held[&it.0])) {
                self.0.remove(loser).1.abort();
            }
        }
        self.0.push((peer, tokio::spawn(connection).abort_handle()));
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_greedy_peer_pushes_out_only_its_own() {
        let [modest, greedy] = [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from);
        let mut seats = Seats::default();
        seats.take(modest, pending());
        (0..3 * SEATS).for_each(|_| seats.take(greedy, pending()));
        assert_eq!((seats.0.len(), seats.0[0].0), (SEATS, modest));
    }
}
