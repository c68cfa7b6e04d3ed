//! Floods and features, each at fixed numbers.

use ratelimit_lab::{
    Family,
    TcpFlags::{Ack, SynAck},
};

use super::row::Row;
use crate::{
    fixtures::Policy,
    rig::{
        Aim::{Fragments, Port, RandomHighPorts},
        PACKET_BYTES,
        Senders::{Known, New},
        Traffic,
    },
};

/// A rate that every source exceeds by far.
const TIGHT: u64 = 10;
/// A rate that none of 1,000 sources can reach.
const LOOSE: u64 = 200_000;
/// The highest rate that ratelimit accepts.
const HIGHEST: u64 = 100_000_000;

pub fn all() -> Vec<Row> {
    let mut rows = plain_limits();
    rows.extend(floods());
    rows.extend(large_policies());
    rows.extend([TIGHT, LOOSE].into_iter().flat_map(features).flat_map(Row::in_both_families));
    rows
}

fn plain_limits() -> Vec<Row> {
    let one = |rate| Row::new(&format!("1 source at {rate}/s"), Known(1), rate).faster(4.0);
    let many = [
        Row::new("1,000 sources", Known(1000), TIGHT).faster(4.0),
        Row::new("10,000 sources", Known(10_000), TIGHT).faster(3.0),
        Row::new("1,000 sources all passing", Known(1000), LOOSE).all_passing().faster(2.0),
    ];
    let single = [one(1000), one(TIGHT)].into_iter().flat_map(Row::in_both_families);
    single.flat_map(Row::on_one_and_two_cpus).chain(many).collect()
}

fn floods() -> Vec<Row> {
    let spoofed = Row::new("every source new", New, TIGHT).faster(3.0).in_both_families();
    let aimed = |what: &str, aim, (senders, sources): (_, &str)| {
        let row = Row::new(&format!("{what}, {sources}"), senders, TIGHT).faster(2.0);
        Row { traffic: Traffic { aim, ..row.traffic }, ..row }
    };
    let (one, thousand, random) =
        ((Known(1), "1 source"), (Known(1000), "1,000 sources"), (New, "random sources"));
    let reflected = [one, thousand, (Known(100_000), "100,000 sources"), random]
        .into_iter()
        .flat_map(|senders| {
            [("UDP at random high ports", None), ("SYN-ACKs at random high ports", Some(SynAck))]
                .map(|(what, tcp)| aimed(what, RandomHighPorts(tcp), senders))
        });
    let first_fragments = aimed("first fragments", Fragments { first: true }, thousand);
    let others = [
        aimed("ACK flood", RandomHighPorts(Some(Ack)), one),
        aimed("ACK flood", RandomHighPorts(Some(Ack)), random).faster(4.0),
        aimed("UDP at a server's high port", Port(Traffic::HIGH_PORT), thousand),
        // Each pays for its whole datagram.
        Row { allowance: first_fragments.allowance.or_less(), ..first_fragments },
        aimed("later fragments", Fragments { first: false }, thousand),
    ];
    let aimed = reflected.chain(others).flat_map(Row::in_both_families);
    spoofed.into_iter().flat_map(Row::on_one_and_two_cpus).chain(aimed).collect()
}

fn large_policies() -> Vec<Row> {
    let rules = |row: Row| {
        let [all, one] = [255, 0].map(|others| row.clone().with(Policy::rules(others, row.rate)));
        all.beside(one, Some(5.0))
    };
    let in_family = |family| {
        let large = Row::new("256 rules + 1,000 overrides + 1M denied, 1 source", Known(1), 1000);
        let list = Row::new("1M denied against no list, random sources", New, TIGHT);
        let list = (list.clone().with(Policy::plain(TIGHT).denying(family, 1_000_000)))
            .beside(list, (family == Family::V4).then_some(80.0));
        let rows = [
            Row { policy: Policy::large(family, 1000), ..large.faster(2.0) },
            list,
            rules(Row::new("256 rules against 1, dropping", Known(1), 1000)),
            rules(Row::new("256 rules against 1, passing", Known(1000), LOOSE).all_passing()),
        ];
        rows.map(|row| row.in_family(family))
    };
    Family::BOTH.into_iter().flat_map(in_family).collect()
}

/// Each feature of a rule holding 1,000 sources to `rate`.
fn features(rate: u64) -> Vec<Row> {
    const SOURCES: u32 = 1000;
    let effect = if rate == LOOSE { "passing" } else { "dropping" };
    let row = |name: &str, settings: String| {
        let row = Row::new(&format!("feature {name}, {effect}"), Known(SOURCES), rate);
        let row = if rate == LOOSE { row.all_passing() } else { row };
        row.with(Policy::new(format!("[default]\n{settings}\n")))
    };
    let (own, loose) = (format!("rate = \"{rate}/s\""), format!("rate = \"{LOOSE}/s\""));
    let window = |name| {
        let row = row(name, format!("{own}\nalgorithm = \"{name}\""));
        Row { allowance: row.allowance.in_windows(), ..row }
    };
    let at_most = |row: Row| Row { allowance: row.allowance.or_less(), ..row };
    let (bytes, total) = (rate * PACKET_BYTES, (rate * u64::from(SOURCES)).min(HIGHEST));
    vec![
        row("token-bucket", own.clone()),
        row("leaky-bucket", format!("{own}\nburst = {rate}\nalgorithm = \"leaky-bucket\"")),
        window("fixed-window"),
        window("sliding-window"),
        row("bandwidth", format!("bandwidth = \"{bytes}B/s\"\nbandwidth_burst = \"{bytes}B\"")),
        row("network", format!("{loose}\nnetwork = {{ ipv4 = 24, ipv6 = 48, {own} }}")),
        row("total", format!("{loose}\ntotal = {{ rate = \"{total}/s\" }}")),
        at_most(row(
            "ban",
            format!("{own}\nban = {{ after = 50, within = \"10s\", for = \"5m\" }}"),
        )),
        row("dry rule", format!("{own}\n[[rule]]\nname = \"trial\"\n{own}\ndry_run = true")),
    ]
}
