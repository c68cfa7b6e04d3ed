//! Turns a capture file into the packets that XDP would have seen on one host.

mod connections;
mod duplicates;
mod earlier;
mod file;
mod host;
mod label;
mod link;
mod packet;
mod reception;
mod reorder;
mod segments;
mod summary;
#[cfg(test)]
mod tests;

use std::{fs::File, net::IpAddr, path::Path};

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv6Net;
use itertools::Itertools;
use ratelimit_policy::value::{Source, printable};

use self::{
    duplicates::Duplicates,
    file::{CaptureFile, CapturedFrame, Ending},
    host::HostFinder,
    link::{IpPayload, NoIp},
    packet::CapturedPacket,
    reception::Reception,
    reorder::ReorderBuffer,
};
pub use self::{
    label::label_frame,
    packet::{ETHERNET_LEN, TcpKind, Transport, ethernet_header},
    reception::Received,
    reorder::START,
    segments::SMALLEST_MTU,
    summary::{HostFrom, LeftOut, Summary},
};

pub struct Recording {
    file: CaptureFile,
    /// For messages.
    name: String,
    host: Vec<Source>,
    host_from: HostFrom,
    mtu: Option<u32>,
    /// Besides the well-known one.
    pub nat64_prefixes: Vec<Ipv6Net>,
}

/// What is known beforehand about the host that a capture was made on.
#[derive(Default)]
pub struct Known {
    /// Inferred if empty.
    pub host: Vec<Source>,
    pub mtu: Option<u32>,
    /// This machine's addresses, as a hint.
    pub local: Vec<IpAddr>,
    pub nat64_prefixes: Vec<Ipv6Net>,
}

impl Recording {
    pub fn open(path: &Path, known: Known) -> Result<Self> {
        let name = printable(path.display());
        let file = CaptureFile::open(path).with_context(|| format!("cannot read {name}"))?;
        let Known { host, mtu, local, nat64_prefixes } = known;
        let mut recording =
            Self { file, name, host, host_from: HostFrom::Option, mtu, nat64_prefixes };
        if recording.host.is_empty() {
            let addresses = recording.infer_host(&local).with_context(|| recording.unusable())?;
            recording.host = addresses.into_iter().map(Source::from).collect();
            recording.host_from = HostFrom::Inferred;
        }
        Ok(recording)
    }

    /// A capture made by the running limiter. It holds only incoming packets, as XDP saw them.
    pub fn of_tap(file: File, nat64_prefixes: Vec<Ipv6Net>) -> Result<Self> {
        let (file, name) = (CaptureFile::new(file)?, "the watched traffic".to_owned());
        Ok(Self {
            file,
            name,
            host: Vec::new(),
            host_from: HostFrom::Limiter,
            mtu: None,
            nat64_prefixes,
        })
    }

    pub fn host(&self) -> &[Source] {
        &self.host
    }

    /// Calls `visit` for each packet that the host received, in time order. `task` labels the
    /// progress bar.
    pub fn play(&self, task: &str, visit: impl FnMut(&Received) -> Result<()>) -> Result<Summary> {
        self.receive(task, visit).with_context(|| self.unusable())
    }

    fn unusable(&self) -> String {
        format!("cannot use {}", self.name)
    }

    fn infer_host(&self, local: &[IpAddr]) -> Result<Vec<IpAddr>> {
        let mut finder = HostFinder::new(local);
        self.file.read("Finding the host", |record| match parse(&record) {
            Ok((payload, packet)) => finder.add(&payload, &packet),
            Err(_) => Ok(()),
        })?;
        finder.finish()
    }

    fn receive(&self, task: &str, visit: impl FnMut(&Received) -> Result<()>) -> Result<Summary> {
        let mut reception =
            Reception::new(&self.host, self.host_from, self.mtu, &self.nat64_prefixes, visit);
        let (mut order, mut duplicates, mut unknown_link) =
            (ReorderBuffer::new(), Duplicates::new(), None);
        let ending = self.file.read(task, |record| {
            reception.summary.records += 1;
            let left_out = &mut reception.summary.left_out;
            match parse(&record) {
                Ok((payload, mut packet)) => {
                    if self.host_from == HostFrom::Limiter {
                        packet.label = label::read(record.data);
                    }
                    if duplicates.is_duplicate(&packet, payload.interface, record.at) {
                        left_out.repeated += 1;
                    } else {
                        order.push(record.at, packet);
                    }
                }
                Err(NoIp::OtherProtocol) => left_out.not_ip += 1,
                Err(NoIp::Unreadable) => left_out.unreadable += 1,
                Err(NoIp::UnknownLink) => {
                    left_out.unreadable += 1;
                    unknown_link = Some(record.link);
                }
            }
            while let Some((at, packet)) = order.pop_ready() {
                reception.take(at, &packet)?;
            }
            Ok(())
        })?;
        while let Some((at, packet)) = order.pop() {
            reception.take(at, &packet)?;
        }
        let summary = Summary {
            steps_back: order.steps_back,
            cut_off: ending == Ending::CutOff,
            ..reception.finish()
        };
        if summary.received == 0 {
            ensure!(summary.records > 0, "it holds no packets");
            if let Some(link) = unknown_link {
                bail!(
                    "its link type is {link:?}; capture on an Ethernet or IP interface, or `any`"
                );
            }
            ensure!(
                summary.left_out.unreadable < summary.records,
                "no packet has a whole IP header; capture with `tcpdump -s 128`"
            );
            ensure!(!self.host.is_empty(), "it holds no IP packets that came from another host");
            bail!(
                "none of its packets was sent to {}; name the host's addresses with --host",
                self.host.iter().join(", ")
            );
        }
        Ok(summary)
    }
}

fn parse<'a>(record: &CapturedFrame<'a>) -> Result<(IpPayload<'a>, CapturedPacket), NoIp> {
    let payload = link::ip_payload(record)?;
    let packet = CapturedPacket::new(&payload).ok_or(NoIp::Unreadable)?;
    Ok((payload, packet))
}
