//! The daemon's side of a capture. The tap is on only while a client is there to read it.

use std::time::Duration;

use anyhow::{Context, Result};
use ratelimit_api::{
    capture::{CaptureKind, CaptureReply, CaptureRequest, Captured},
    report::{Stats, Verdicts},
};
use ratelimit_dataplane::{
    kernel::{Egress, Filter, TapOptions, TapReader},
    snapshot,
};
use tokio::time::{Instant, timeout};
use tracing::info;

use crate::{
    control::{Caller, Connection},
    handle::Handle,
    pcap::Encoder,
};

/// The ring buffer holds four times as much as the program may copy in this time.
const DRAIN_EVERY: Duration = Duration::from_millis(10);
/// The client checks for Ctrl-C after each reply, so it gets one even if no packets come.
const KEEP_ALIVE: Duration = Duration::from_millis(100);
/// Time for an earlier capture to end, if its client has just gone.
const WAIT_FOR_TAP: Duration = Duration::from_secs(1);

struct Stream {
    reader: TapReader,
    encoder: Encoder,
    /// For `suggest`, which must know the connection of each packet.
    egress: Option<Egress>,
    request: CaptureRequest,
    captured: u64,
    last_sent: Option<Instant>,
}

pub async fn run(
    handle: &Handle,
    request: CaptureRequest,
    caller: Caller,
    client: &mut Connection,
) -> Result<CaptureReply> {
    let _only_one = timeout(WAIT_FOR_TAP, handle.tapping.lock()).await.ok().context(
        "another `capture` or `suggest` is watching this limiter; end it, or wait for it",
    )?;
    let (kind, encoder) = (request.packets, Encoder::new(request.packets)?);
    let egress = match kind {
        CaptureKind::Dropped => None,
        CaptureKind::Headers { .. } => {
            Some(handle.with(|it| it.enforcer.filter.load_egress()).await?)
        }
    };
    let (reader, before) = handle.with(move |it| start_tap(&mut it.enforcer.filter, kind)).await?;
    info!(by = caller.to_string(), "capture started");
    let mut stream = Stream { reader, encoder, egress, request, captured: 0, last_sent: None };
    let streamed = stream.run(client).await;
    let after = handle.with(move |it| stop_tap(&mut it.enforcer.filter, kind)).await?;
    info!("capture ended");
    streamed?;
    stream.send(client).await?;
    let missed = after.saturating_sub(before).saturating_sub(stream.captured);
    Ok(CaptureReply::End(Captured { captured: stream.captured, missed }))
}

fn start_tap(filter: &mut Filter, kind: CaptureKind) -> Result<(TapReader, u64)> {
    let (all_packets, source_sampling) = match kind {
        CaptureKind::Dropped => (false, 0),
        CaptureKind::Headers { halvings } => (true, halvings),
    };
    let packets_per_second = kind.packets_per_second();
    let options = TapOptions { all_packets, source_sampling, packets_per_second };
    Ok((filter.tap().start(options)?, counted(filter, kind)?))
}

fn stop_tap(filter: &mut Filter, kind: CaptureKind) -> Result<u64> {
    let counted = counted(filter, kind);
    filter.tap().stop().and(counted)
}

/// How many packets of `kind` the program has counted so far.
fn counted(filter: &Filter, kind: CaptureKind) -> Result<u64> {
    let stats = snapshot::stats(Stats::default(), &filter.counters()?, &[], Duration::ZERO);
    let Verdicts { passed, dropped, would_drop, .. } = stats.all;
    let passed = if kind == CaptureKind::Dropped { 0 } else { passed.packets };
    Ok(passed + dropped.packets + would_drop.packets)
}

impl Stream {
    async fn run(&mut self, client: &mut Connection) -> Result<()> {
        let started = Instant::now();
        loop {
            self.send(client).await?;
            if self.captured >= self.request.count
                || self.request.duration.is_some_and(|duration| started.elapsed() >= duration)
                || timeout(DRAIN_EVERY, client.end_requested()).await.is_ok()
            {
                return Ok(());
            }
        }
    }

    async fn send(&mut self, client: &mut Connection) -> Result<()> {
        let (earlier, mut encoded) = (self.captured, Ok(()));
        let flows = self.egress.as_ref().map(Egress::flows).transpose()?;
        self.reader.drain(|sample| {
            if self.captured < self.request.count && encoded.is_ok() {
                encoded = self.encoder.add(sample, flows.as_ref());
                self.captured += 1;
            }
        });
        encoded?;
        let count = self.captured - earlier;
        if count > 0 || self.last_sent.is_none_or(|last| last.elapsed() >= KEEP_ALIVE) {
            let bytes = self.encoder.take();
            client.send(Ok(CaptureReply::Packets { count, bytes: bytes.len() }), &bytes).await?;
            self.last_sent = Some(Instant::now());
        }
        Ok(())
    }
}
