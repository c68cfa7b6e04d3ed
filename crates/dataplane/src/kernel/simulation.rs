//! The real program, attached to nothing, on a clock and CPUs that the caller chooses.

use std::{mem::offset_of, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use aya::programs::{TestRun, TestRunOptions};
use ratelimit_common::{
    flow::{Connection, Departure, Flow, FlowLine, FlowState, FlowTime, Sender, Tracker},
    outcome::Outcome,
    policy::{RuleSlot, Transport},
    settings::TestInput,
    time::Tick,
};
use ratelimit_policy::{
    clock::{Moment, nanos},
    model::{Lists, Policy},
};

use super::{Filter, Framing, LoadedLists, Machine, flows, mapped::Mapped, program::BatchRunner};

pub struct Simulation {
    /// Its counters and sources tell what became of the packets.
    pub filter: Filter,
    runner: BatchRunner,
    inputs: Mapped<TestInput>,
    flows: (Mapped<FlowState>, Mapped<FlowLine>),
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
    pub cpu: u32,
    /// Unless it is none, it stands in for the tables of flows. It has no effect on a SYN, nor on a
    /// packet that is neither TCP, UDP nor an echo reply.
    pub connection: Connection,
}

impl Simulation {
    /// One CPU, and the finest tick that Linux has.
    pub const MACHINE: Machine =
        Machine { possible_cpus: 1, online_cpus: 1, tick: Duration::from_millis(1) };

    /// It has no policy yet.
    pub fn new(max_sources: u32, machine: Machine) -> Result<Self> {
        let mut filter = Filter::simulated(max_sources, machine)?;
        let runner = filter.load("replay", Framing::Ethernet)?.behind_batch_runner()?;
        let (inputs, positions) =
            (Mapped::new(&filter.maps.test_inputs)?, vec![None; RuleSlot::COUNT.into()]);
        let flows = (filter.maps.flow_state()?, Mapped::new(&filter.maps.flows)?);
        Ok(Self { filter, runner, inputs, flows, positions })
    }

    /// `None` keeps the lists that are loaded.
    pub fn apply(&mut self, policy: &Policy, lists: Option<&Lists>) -> Result<()> {
        let lists = lists.map(LoadedLists::new).transpose()?.map(Arc::new);
        let prepared = self.filter.prepare(policy, lists)?;
        self.filter.apply(prepared)?;
        let names = self.filter.publisher.names();
        for (slot, position) in (0..).map(RuleSlot).zip(&mut self.positions) {
            let name = names.in_slot(slot);
            *position = name.and_then(|name| policy.rules.iter().position(|it| it.name == name));
        }
        Ok(())
    }

    /// Judges the packets in their order.
    pub fn judge(&mut self, arrivals: &[Arrival]) -> Result<Vec<Judgement>> {
        let mut judgements = Vec::with_capacity(arrivals.len());
        for batch in arrivals.chunks(TestInput::BATCH as usize) {
            self.queue(batch)?;
            ensure!(self.runner.run()? == batch.len(), "the kernel refused a frame");
            judgements.extend(self.inputs[1..=batch.len()].iter().map(|input| {
                let counter = input.counter.get();
                let rule = self.positions[usize::from(counter.rule().0)];
                Judgement { rule, outcome: counter.outcome() }
            }));
        }
        Ok(judgements)
    }

    /// Shows the TC program an Ethernet frame that the host sends.
    pub fn send(&mut self, frame: &[u8], at: Moment) -> Result<()> {
        self.inputs[0].tick.set(Tick(at.0 / nanos(self.filter.maps.sizes.machine.tick)));
        let run = flows::classifier(&mut self.runner.0)?
            .test_run(TestRunOptions { data_in: Some(frame), ..TestRunOptions::new() });
        ensure!(run?.return_value as i32 == -1, "the TC program did not hand the packet on");
        Ok(())
    }

    /// Lets ICMP errors quote `flow`, without making it one of the host's own.
    pub fn assume_sent(&self, flow: Flow, at: Moment) {
        let (state, tick) = (&self.flows.0[0], nanos(self.filter.maps.sizes.machine.tick));
        let now = FlowTime::of_tick(Tick(at.0 / tick), FlowTime::scale(tick));
        let (tracker, id) =
            (Tracker { state, lines: &self.flows.1[..], now }, flow.id(state.seed.get()));
        tracker.adopt(id, false);
        if flow.protocol != u32::from(Transport::TCP) {
            // A client's mark may be there already, and shows no answer yet.
            tracker.send_datagram(id, || Sender::UNKNOWN, || Departure::Transit);
        }
    }

    fn queue(&mut self, batch: &[Arrival]) -> Result<()> {
        let machine = self.filter.maps.sizes.machine;
        for (place, arrival) in (1..).zip(batch) {
            ensure!(arrival.cpu < machine.possible_cpus, "there is no CPU {}", arrival.cpu);
            ensure!(
                arrival.frame.len() <= TestInput::LONGEST_HEAD,
                "a frame's headers are too long"
            );
            let head = place * size_of::<TestInput>() + offset_of!(TestInput, head);
            self.inputs.write_bytes(head, arrival.frame);
            let input = &self.inputs[place];
            input.head_len.set(arrival.frame.len() as u16);
            input.now.set(arrival.at);
            input.tick.set(Tick(arrival.at.0 / nanos(machine.tick)));
            input.cpu.set(arrival.cpu);
            input.frame_len.set(arrival.frame_len);
            input.connection.set(arrival.connection);
        }
        if let Some(end) = self.inputs.get(1 + batch.len()) {
            end.head_len.set(0);
        }
        Ok(())
    }
}
