//! The real program, attached to nothing, on a clock that the caller sets.

use anyhow::{Context, Result};
use ratelimit_common::{outcome::Outcome, policy::RuleSlot, settings::Scene};

use super::{Filter, Framing, Options, Program, mapped::Mapped, sys};
use crate::{
    clock::Moment,
    policy::{Lists, Policy},
};

pub struct Simulation {
    /// Its counters and sources tell what became of the packets.
    pub filter: Filter,
    program: Program,
    scene: Mapped<Scene>,
    /// Positions in the policy's rules, by slot.
    positions: Vec<Option<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Judgement {
    /// The position in the policy's rules.
    pub rule: Option<usize>,
    pub outcome: Outcome,
}

/// One Ethernet frame.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    /// At least its headers.
    pub frame: &'a [u8],
    /// Of the whole frame.
    pub frame_len: u32,
    /// Never earlier than the last, and some seconds after zero, as on a host that has booted.
    pub at: Moment,
    /// What a socket lookup would say.
    pub own_connection: bool,
}

impl Simulation {
    pub fn new(policy: &Policy, lists: &Lists, max_sources: u32) -> Result<Self> {
        let mut filter = Filter::open(None, Options { max_sources, simulated: true })?;
        let prepared = filter.prepare(policy, Some(lists))?;
        filter.apply(prepared)?;
        let program = filter.load("replay", Framing::Ethernet)?;
        let names = filter.names();
        let position = |slot| {
            let name = names.in_slot(RuleSlot(slot))?;
            policy.rules.iter().position(|rule| rule.name == name)
        };
        let positions = (0..RuleSlot::COUNT).map(position).collect();
        Ok(Self { scene: Mapped::new(&filter.maps.scene)?, filter, program, positions })
    }

    pub fn judge(&mut self, arrival: Arrival) -> Result<Judgement> {
        let scene = &self.scene[0];
        scene.now.set(arrival.at);
        scene.frame_len.set(arrival.frame_len);
        scene.own_connection.set(arrival.own_connection.into());
        sys::test_run(self.program.fd(), arrival.frame)
            .context("the kernel refused to run the program")?;
        let counter = scene.counter.get();
        Ok(Judgement {
            rule: self.positions[usize::from(counter.rule().0)],
            outcome: counter.outcome(),
        })
    }
}
