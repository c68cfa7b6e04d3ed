//! Floods and new bans.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use ratelimit_common::{report, state::RuleState};
use ratelimit_policy::clock::{self, Moment};

use super::{
    bans::Ban,
    maps::{Maps, duplicate},
    rule_slots::RuleNames,
};

/// A rule that is over its budget for new sources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flood {
    pub rule: String,
    pub since: Moment,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Banned(Ban),
    /// See [`Floods::current`] for which.
    FloodStarted,
}

/// Readable when [`Floods::next_event`] has something.
pub struct Events(RingBuf<MapData>);

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Events {
    pub(super) fn new(maps: &Maps) -> Result<Self> {
        Ok(Self(Map::RingBuf(duplicate(&maps.events)?).try_into()?))
    }
}

/// What goes on in the rules that are in force.
pub struct Floods<'a> {
    maps: &'a Maps,
    names: RuleNames,
}

impl<'a> Floods<'a> {
    pub(super) fn new(maps: &'a Maps, names: RuleNames) -> Self {
        Self { maps, names }
    }

    pub fn next_event(&self, events: &mut Events) -> Option<Event> {
        let event: report::Event = bytemuck::try_pod_read_unaligned(&events.0.next()?).ok()?;
        Some(match event.kind {
            report::Event::BANNED => {
                Event::Banned(Ban::new(&event.source, &event.ban, &self.names))
            }
            _ => Event::FloodStarted,
        })
    }

    pub fn current(&self) -> Vec<Flood> {
        let flooded = self.rules_until(|state| state.flood_until.get());
        flooded.map(|(rule, state)| Flood { rule, since: state.flood_since.get() }).collect()
    }

    /// The rules that have refused a new source in the last minute, because only offenders were
    /// left to evict.
    pub fn rules_without_room(&self) -> Vec<String> {
        self.rules_until(|state| state.table_full_until.get()).map(|(rule, _)| rule).collect()
    }

    fn rules_until(
        &self,
        end: impl Fn(&RuleState) -> Moment,
    ) -> impl Iterator<Item = (String, &RuleState)> {
        let now = clock::now();
        self.maps.bank().rules.iter().filter_map(move |rule| {
            let state = self.maps.state().rule(rule.id.slot());
            Some((self.names.of(rule.id).filter(|_| now < end(state))?.to_string(), state))
        })
    }
}
