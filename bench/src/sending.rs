//! What the TC program costs a packet that leaves, and a bulk transfer.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::thread;

use anyhow::Result;
use ratelimit_lab::{Addresses, EgressProgram, Family, Packet, TcpFlags, Wire, WireOptions};

use crate::fixtures::Policy;
use crate::options::Options;
use crate::report::{Figures, Report, median, milliseconds};
use crate::server::Server;

const METHOD: &str = "A sent packet: the TC program's time under BPF_PROG_TEST_RUN, less that for a \
    frame that is not IP. Bulk TCP: the median of interleaved transfers over veth pairs that both have \
    the XDP program, and only one the TC program.";
const MOST_NANOS: f64 = 30.0;
const MANY: u32 = 100_000;

pub fn run(options: &Options) -> Result<Report> {
    let mut figures = Figures::new(METHOD);
    let policy = Policy::new("[[rule]]\nname = 'new'\nestablished = false\nrate = '100M/s'");
    let server = Server::start(&policy)?;
    let egress = server.program()?.egress()?;
    for family in Family::BOTH {
        let Addresses { client, server, .. } = Addresses::new(family, 0);
        let kinds = |peer| {
            [("TCP", Packet::tcp(server, peer, TcpFlags::Ack)), ("UDP", Packet::udp(server, peer))]
        };
        for (index, (protocol, packet)) in kinds(client).into_iter().enumerate() {
            let name = format!("A sent packet, {protocol}, 1 flow, {family:?}");
            if options.selects(&name) {
                figures.add(
                    &name,
                    cost(&egress, &[packet.frame()?], 1_000_000),
                    "ns",
                    Some(MOST_NANOS),
                )?;
            }
            let name = format!("A sent packet, {protocol}, 100,000 flows, {family:?}");
            if options.selects(&name) {
                let frames = (0..MANY).map(|number| kinds(peer(family, number))[index].1.frame());
                figures.add(
                    &name,
                    cost(&egress, &frames.collect::<Result<Vec<_>>>()?, 1),
                    "ns",
                    Some(MOST_NANOS),
                )?;
            }
        }
    }
    let (unhooked, pin) = (Wire::new(WireOptions::default())?, "/sys/fs/bpf/filter");
    server.program()?.pin(unhooked.server(), pin)?;
    unhooked.server().ip(&format!("link set {} xdp pinned {pin}", unhooked.interface()))?;
    for (name, is_upload) in
        [("Bulk TCP from the host, slower by", false), ("Bulk TCP to the host, slower by", true)]
    {
        if options.selects(name) {
            let round =
                |_| Ok(transfer(&server.wire, is_upload)? / transfer(&unhooked, is_upload)?);
            let ratios: Result<Vec<_>> = (0..options.effort(21, 5)).map(round).collect();
            figures.add(name, ratios.map(|it| (median(&it) - 1.0) * 100.0), "%", Some(3.0))?;
        }
    }
    Ok(figures.0)
}

fn peer(family: Family, number: u32) -> IpAddr {
    let address = Ipv4Addr::from_bits(11 << 24 | number);
    if family == Family::V4 {
        address.into()
    } else {
        IpAddr::from([0x2a00, (number >> 16) as u16, number as u16, 0, 0, 0, 0, 1])
    }
}

/// Nanoseconds, when each frame is sent `repeat` times in its turn.
fn cost(egress: &EgressProgram, frames: &[Vec<u8>], repeat: u32) -> Result<f64> {
    let not_ip = vec![0; frames[0].len()];
    let added = |frame: &Vec<u8>| {
        Ok(egress.test_run(frame, repeat)?.as_secs_f64()
            - egress.test_run(&not_ip, repeat)?.as_secs_f64())
    };
    let round = |_| Ok(frames.iter().map(added).sum::<Result<f64>>()? * 1e9 / frames.len() as f64);
    Ok(median(&(0..7).map(round).collect::<Result<Vec<_>>>()?))
}

/// Milliseconds for a client's download or upload of 200 MB.
fn transfer(wire: &Wire, is_upload: bool) -> Result<f64> {
    const MEGABYTES: u64 = 200;
    let listener =
        wire.server().run(|| Ok(TcpListener::bind((wire.addresses(Family::V4).server, 0))?))?;
    let client = wire.client().run(|| Ok(TcpStream::connect(listener.local_addr()?)?))?;
    let accepted = listener.accept()?.0;
    let (mut from, to) = if is_upload { (client, accepted) } else { (accepted, client) };
    let megabyte = vec![0; 1_000_000];
    milliseconds(|| {
        thread::scope(|scope| {
            let sender = scope
                .spawn(move || Ok((0..MEGABYTES).try_for_each(|_| from.write_all(&megabyte))?));
            let mut reader = io::BufReader::with_capacity(1 << 20, to.take(MEGABYTES * 1_000_000));
            io::copy(&mut reader, &mut io::sink())?;
            crate::cpu::join(sender)
        })
    })
}
