//! Writes lines to stderr at a limited rate. A slow reader loses lines, and never blocks the daemon.

use std::{
    io::{self, Write},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use tokio::sync::Notify;
use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

use super::TRAFFIC;

const QUEUED_LINES: usize = 1024;
/// Lines a second. Traffic has a separate budget, so that a flood cannot hide other lines.
const TRAFFIC_BUDGET: u32 = 10;
const GENERAL_BUDGET: u32 = 200;

pub struct Sink {
    escape: fn(&str) -> String,
    /// `None` ends the log.
    queue: SyncSender<Option<String>>,
    traffic: Mutex<Budget>,
    general: Mutex<Budget>,
    left_out: LinesLeftOut,
}

pub struct Drain {
    queue: SyncSender<Option<String>>,
    /// Disconnects when the writer has finished.
    finished: Receiver<()>,
    left_out: LinesLeftOut,
}

/// Counts the lines that were over the budget or found the queue full.
#[derive(Clone, Default)]
pub struct LinesLeftOut {
    count: Arc<AtomicU64>,
    offered: Arc<Notify>,
}

struct Budget {
    each_second: u32,
    since: Instant,
    used: u32,
}

pub struct LineWriter<'a> {
    sink: &'a Sink,
    budget: &'a Mutex<Budget>,
}

/// Each line goes through `escape`, without its newline.
pub fn open(escape: fn(&str) -> String) -> (Sink, Drain) {
    let (queue, lines) = mpsc::sync_channel::<Option<String>>(QUEUED_LINES);
    let (running, finished) = mpsc::channel();
    thread::spawn(move || {
        while let Ok(Some(line)) = lines.recv() {
            // The daemon keeps running if stderr is closed.
            io::stderr().write_all(line.as_bytes()).ok();
        }
        drop(running);
    });
    let left_out = LinesLeftOut::default();
    let drain = Drain { queue: queue.clone(), finished, left_out: left_out.clone() };
    let [traffic, general] = [TRAFFIC_BUDGET, GENERAL_BUDGET]
        .map(|each_second| Mutex::new(Budget { each_second, since: Instant::now(), used: 0 }));
    (Sink { escape, queue, traffic, general, left_out }, drain)
}

impl Budget {
    fn take(&mut self, now: Instant) -> bool {
        if now - self.since >= Duration::from_secs(1) {
            (self.since, self.used) = (now, 0);
        }
        self.used = self.used.saturating_add(1);
        self.used <= self.each_second
    }
}

impl<'a> MakeWriter<'a> for Sink {
    type Writer = LineWriter<'a>;

    fn make_writer(&'a self) -> LineWriter<'a> {
        LineWriter { sink: self, budget: &self.general }
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> LineWriter<'a> {
        match event.target() {
            TRAFFIC => LineWriter { sink: self, budget: &self.traffic },
            _ => self.make_writer(),
        }
    }
}

impl Write for LineWriter<'_> {
    /// Each call has one whole line.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Sink { escape, queue, left_out, .. } = self.sink;
        let in_budget = self.budget.lock().is_ok_and(|mut budget| budget.take(Instant::now()));
        let escaped = || escape(&String::from_utf8_lossy(line.trim_ascii_end())) + "\n";
        if !in_budget || queue.try_send(Some(escaped())).is_err() {
            left_out.count.fetch_add(1, Ordering::Relaxed);
        }
        left_out.offered.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl LinesLeftOut {
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    /// Waits until a line was written or left out since the last call.
    pub async fn line_offered(&self) {
        self.offered.notified().await;
    }
}

impl Drain {
    pub fn left_out(&self) -> LinesLeftOut {
        self.left_out.clone()
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.queue.try_send(None).ok();
        self.finished.recv_timeout(Duration::from_secs(1)).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_admits_its_share_of_each_second() {
        let start = Instant::now();
        let mut budget = Budget { each_second: 3, since: start, used: 0 };
        let every_100_ms = (0..25).map(|step| start + Duration::from_millis(100) * step);
        assert_eq!(every_100_ms.filter(|&now| budget.take(now)).count(), 9);
    }
}
