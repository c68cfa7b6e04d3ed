//! Three threads: one reads packets, one runs the program on them, and one counts the verdicts.

use std::{
    iter, mem, panic,
    sync::mpsc::sync_channel,
    thread::{self, ScopedJoinHandle},
};

use anyhow::Result;
use ratelimit_dataplane::kernel::Simulation;

use super::{batch::Batch, tally::VerdictCounts};
use crate::recording::{Recording, Summary};

const QUEUED_BATCHES: usize = 16;

pub fn run(
    recording: &Recording,
    simulation: &mut Simulation,
    tally: &mut VerdictCounts,
) -> Result<Summary> {
    thread::scope(|scope| {
        let (to_judge, read) = sync_channel::<Batch>(QUEUED_BATCHES);
        let (to_tally, judged) = sync_channel(QUEUED_BATCHES);
        let judging = scope.spawn(move || -> Result<()> {
            for batch in read {
                let judgements = batch.judge(simulation)?;
                to_tally.send(iter::zip(batch.sources, judgements))?;
            }
            Ok(())
        });
        scope.spawn(|| judged.into_iter().flatten().for_each(|(from, it)| tally.add(from, it)));

        let mut batch = Batch::default();
        let summary = recording.play("Replaying", |received| {
            batch.push(received);
            if batch.is_full() {
                to_judge.send(mem::take(&mut batch))?;
            }
            Ok(())
        });
        // Sending fails only if the thread that runs the program has failed. Its error is the one
        // to report.
        to_judge.send(batch).ok();
        drop(to_judge);
        join(judging)?;
        summary
    })
}

pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|why| panic::resume_unwind(why))
}
