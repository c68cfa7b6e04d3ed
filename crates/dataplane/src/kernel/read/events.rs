//! Floods, new bans, and the log lines that the program left out.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use ratelimit_common::report;
use ratelimit_policy::{clock, clock::Moment};

use super::Ban;
use crate::kernel::{Filter, maps::duplicate};

/// A rule that is over its budget for new sources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flood {
    pub rule: String,
    pub since: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Banned(Ban),
    /// See [`Filter::floods`] for which.
    FloodStarted,
}

/// Readable when [`Filter::next_event`] has something.
pub struct Events(RingBuf<MapData>);

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Filter {
    pub fn events(&self) -> Result<Events> {
        Ok(Events(Map::RingBuf(duplicate(&self.maps.events)?).try_into()?))
    }

    pub fn next_event(&self, events: &mut Events) -> Option<Event> {
        let event: report::Event = bytemuck::try_pod_read_unaligned(&events.0.next()?).ok()?;
        Some(match event.kind {
            report::Event::BANNED => {
                Event::Banned(Ban::new(&event.source, &event.ban, &self.names()))
            }
            _ => Event::FloodStarted,
        })
    }

    pub fn floods(&self) -> Vec<Flood> {
        let (now, names) = (clock::now(), self.names());
        let floods = self.bank().rules.iter().filter_map(|rule| {
            let state = self.state().rule(rule.id.slot());
            let name = names.of(rule.id).filter(|_| now < state.flood_until.get())?;
            Some(Flood { rule: name.to_string(), since: state.flood_since.get() })
        });
        floods.collect()
    }

    /// Since the filter was attached.
    pub fn lines_left_out(&self) -> u64 {
        self.state().lines_left_out.get()
    }
}
