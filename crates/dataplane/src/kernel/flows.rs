//! The TC program, and what the daemon adds to the tables of flows.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{SchedClassifier, TestRun, TestRunOptions, Xdp},
};
use ratelimit_common::flow::{Flow, FlowId, FlowLine, FlowState, FlowTime, Sender, Tracker};

use super::{mapped::Mapped, maps::Maps, program::verify};

/// The verified TC program.
pub struct Egress {
    ebpf: Ebpf,
    maps: Arc<Maps>,
}

impl Egress {
    const CLOCK: &str = "ratelimit_time";

    pub(super) fn load(mut ebpf: Ebpf, maps: Arc<Maps>) -> Result<Self> {
        classifier(&mut ebpf)?;
        verify(&mut ebpf, Self::CLOCK)?;
        Ok(Self { ebpf, maps })
    }

    /// For attaching.
    pub fn classifier(&mut self) -> Result<&mut SchedClassifier> {
        classifier(&mut self.ebpf)
    }

    /// Names the interfaces whose packets have come through the filter: the protected ones and those
    /// above them. What the host forwards from there is no request of its own.
    pub fn set_protected(&self, indexes: &BTreeSet<u32>) -> Result<()> {
        let (map, before) = (&self.maps.protected, self.protected()?);
        before.difference(indexes).try_for_each(|index| map.remove(index).map(drop))?;
        indexes.difference(&before).try_for_each(|index| map.replace(index, &0))
    }

    /// What was last set, also by an earlier daemon.
    pub fn protected(&self) -> Result<BTreeSet<u32>> {
        let mut indexes = BTreeSet::new();
        self.maps.protected.scan(|index, _| {
            indexes.insert(*index);
            Ok(())
        })?;
        Ok(indexes)
    }

    pub fn flows(&self) -> Result<Flows> {
        let clock: &Xdp = self.ebpf.program(Self::CLOCK).context("no XDP program")?.try_into()?;
        let data_in = Some(&[0; libc::ETH_HLEN as usize][..]);
        let time = FlowTime(
            clock.test_run(TestRunOptions { data_in, ..TestRunOptions::new() })?.return_value,
        );
        let clock = (time, Instant::now());
        Ok(Flows { state: self.maps.flow_state()?, lines: Mapped::new(&self.maps.flows)?, clock })
    }
}

/// Has the kernel verify it on first use.
pub(super) fn classifier(ebpf: &mut Ebpf) -> Result<&mut SchedClassifier> {
    let program: &mut SchedClassifier =
        ebpf.program_mut("ratelimit_egress").context("no TC program")?.try_into()?;
    if program.fd().is_err() {
        program.load().context("the kernel refused the TC program")?;
    }
    Ok(program)
}

/// A flow whose start the TC program has not seen, as it is on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownFlow {
    pub protocol: u8,
    /// A ping has its identifier as the port here, and zero as the remote one.
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// Whether this side opened it.
    pub is_own: bool,
}

/// It can go to another thread.
pub struct Flows {
    state: Mapped<FlowState>,
    lines: Mapped<FlowLine>,
    /// The programs' time, and when it was read.
    clock: (FlowTime, Instant),
}

impl Flows {
    pub fn adopt(&self, known: KnownFlow) {
        self.tracker().adopt(self.id(known), known.is_own);
    }

    /// For a UDP socket that has clients.
    pub fn adopt_server(&self, cookie: u64) {
        self.tracker().adopt_server(Sender(cookie));
    }

    /// Adds a client's flow, also if an answer on it was taken for a request.
    pub fn disown(&self, known: KnownFlow) {
        self.tracker().disown(self.id(known));
    }

    fn id(&self, KnownFlow { protocol, local, remote, .. }: KnownFlow) -> FlowId {
        let flow = Flow {
            local: local.ip().to_canonical().into(),
            remote: remote.ip().to_canonical().into(),
            local_port: local.port(),
            remote_port: remote.port(),
            protocol: protocol.into(),
        };
        flow.id(self.state[0].seed.get())
    }

    /// Forgets the host's own UDP flows and pings.
    pub fn forget_datagrams(&self) {
        self.tracker().forget_datagrams();
    }

    /// Do not keep it: a step behind the programs' time, it takes their entries for dead ones.
    pub fn tracker(&self) -> Tracker<'_, &[FlowLine]> {
        let (time, read_at) = self.clock;
        let steps = (read_at.elapsed().as_secs_f32() * FlowTime::PER_SECOND as f32).round();
        Tracker { state: &self.state[0], lines: &self.lines[..], now: time.plus(steps as u32) }
    }

    /// For a UDP port whose clients came before the filter: all that it sends in the next `time`, or
    /// up to a quarter of a second less, counts as an answer.
    pub fn assume_answers(&self, port: u16, time: Duration) {
        let quarters = (time.as_secs_f32() * FlowTime::PER_SECOND as f32) as u32;
        self.state[0].served.assume_answers_until(port, self.clock.0.plus(quarters));
    }
}
