//! One program in the race, and its samples.

use std::time::{Duration, Instant};

use anyhow::Result;
use ratelimit_lab::{Host, Program};

use super::ledger::Ledger;
use super::row::Row;
use crate::report::median;
use crate::rig::{Lane, Rig};

pub struct Contender {
    program: Program,
    host: Host,
    row: Row,
    pub lane: Lane,
    pub ledger: Ledger,
    /// Nanoseconds a packet, driver included.
    samples: Vec<f64>,
}

impl Contender {
    pub fn new(rig: &mut Rig, program: Program, host: &Host, row: &Row) -> Result<Self> {
        let lane = rig.plug(&program)?;
        Ok(Self {
            program,
            host: host.clone(),
            row: row.clone(),
            lane,
            ledger: Ledger::default(),
            samples: vec![],
        })
    }

    pub fn introduce(&mut self, rig: &mut Rig) -> Result<()> {
        rig.plug(&self.program)?;
        for _ in 0..self.row.introductions() {
            self.ledger.record_trickle(rig.introduce(&self.host, self.row.traffic)?);
        }
        Ok(())
    }

    /// Warms up, finds the pace, and then times about `length` of the row's traffic.
    pub fn sample(&mut self, rig: &mut Rig, length: Duration) -> Result<()> {
        let row = &self.row;
        rig.plug(&self.program)?;
        let start = Instant::now();
        let cold = rig.run(&self.host, row.traffic, row.warm_up())?;
        let warm = rig.run(&self.host, row.traffic, row.warm_up())?;
        let gap = row.traffic.pace.map_or(0.0, |pace| 1e9 / f64::from(pace));
        let repeat = (length.as_nanos() as f64 / warm.nanos_per_packet().max(gap)) as u32;
        let timed = rig.run(&self.host, row.traffic, repeat.max(1000))?;
        let busy = (cold.busy + warm.busy + timed.busy) / row.traffic.cpus as u32;
        self.ledger.record_spell(cold.packets + warm.packets + timed.packets, start, busy);
        self.samples.push(timed.nanos_per_packet());
        Ok(())
    }

    pub fn samples(&self) -> &[f64] {
        &self.samples
    }

    pub fn median(&self) -> f64 {
        median(&self.samples)
    }
}
