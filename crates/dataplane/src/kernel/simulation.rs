//! The real program, attached to nothing, on a clock that the caller sets.

use std::mem::offset_of;

use anyhow::{Result, ensure};
use ratelimit_common::{outcome::Outcome, policy::RuleSlot, settings::Scene};
use ratelimit_policy::{
    clock::Moment,
    model::{Lists, Policy},
};

use super::{Filter, Framing, Options, mapped::Mapped, program::Feeder};

pub struct Simulation {
    /// Its counters and sources tell what became of the packets.
    pub filter: Filter,
    feeder: Feeder,
    scenes: Mapped<Scene>,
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
    /// It has no policy yet.
    pub fn new(max_sources: u32) -> Result<Self> {
        let mut filter = Filter::open(None, Options { max_sources, simulated: true })?;
        let feeder = filter.load("replay", Framing::Ethernet)?.behind_feeder()?;
        let (scenes, positions) =
            (Mapped::new(&filter.maps.scene)?, vec![None; RuleSlot::COUNT.into()]);
        Ok(Self { filter, feeder, scenes, positions })
    }

    /// `None` keeps the lists that are loaded.
    pub fn apply(&mut self, policy: &Policy, lists: Option<&Lists>) -> Result<()> {
        let prepared = self.filter.prepare(policy, lists)?;
        self.filter.apply(prepared)?;
        let names = self.filter.names();
        for (slot, position) in (0..).map(RuleSlot).zip(&mut self.positions) {
            let name = names.in_slot(slot);
            *position = name.and_then(|name| policy.rules.iter().position(|it| it.name == name));
        }
        Ok(())
    }

    /// Judges the packets in their order.
    pub fn judge(&mut self, arrivals: &[Arrival]) -> Result<Vec<Judgement>> {
        let mut judgements = Vec::with_capacity(arrivals.len());
        for batch in arrivals.chunks(Scene::BATCH as usize) {
            self.queue(batch)?;
            ensure!(self.feeder.run()? == batch.len(), "the kernel refused a frame");
            judgements.extend(self.scenes[1..=batch.len()].iter().map(|scene| {
                let counter = scene.counter.get();
                let rule = self.positions[usize::from(counter.rule().0)];
                Judgement { rule, outcome: counter.outcome() }
            }));
        }
        Ok(judgements)
    }

    fn queue(&mut self, batch: &[Arrival]) -> Result<()> {
        for (place, arrival) in (1..).zip(batch) {
            ensure!(arrival.frame.len() <= Scene::LONGEST_HEAD, "a frame's headers are too long");
            let head = place * size_of::<Scene>() + offset_of!(Scene, head);
            self.scenes.write_bytes(head, arrival.frame);
            let scene = &self.scenes[place];
            scene.head_len.set(arrival.frame.len() as u16);
            scene.now.set(arrival.at);
            scene.frame_len.set(arrival.frame_len);
            scene.own_connection.set(arrival.own_connection.into());
        }
        if let Some(end) = self.scenes.get(1 + batch.len()) {
            end.head_len.set(0);
        }
        Ok(())
    }
}
