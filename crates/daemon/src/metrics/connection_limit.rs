//! Limits the number of connections, in a way that idle ones cannot lock a scraper out.

use std::{cmp::Reverse, net::IpAddr};

use itertools::Itertools;
use tokio::task::AbortHandle;

const MAX_CONNECTIONS: usize = 64;

/// The open connections, oldest first.
#[derive(Default)]
pub struct ConnectionLimit(Vec<(IpAddr, AbortHandle)>);

impl ConnectionLimit {
    /// Runs `connection`. At the limit, first closes the oldest of the peer that has the most.
    pub fn spawn(&mut self, peer: IpAddr, connection: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|(_, task)| !task.is_finished());
        if self.0.len() >= MAX_CONNECTIONS {
            let by_peer = self.0.iter().counts_by(|&(peer, _)| peer);
            if let Some(loser) = self.0.iter().position_min_by_key(|it| Reverse(by_peer[&it.0])) {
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
        let mut limit = ConnectionLimit::default();
        limit.spawn(modest, pending());
        (0..3 * MAX_CONNECTIONS).for_each(|_| limit.spawn(greedy, pending()));
        assert_eq!((limit.0.len(), limit.0[0].0), (MAX_CONNECTIONS, modest));
    }
}
