//! Flattens allow, deny and override entries into one table. Each keeps its own expiry, so that the
//! program returns to the entries beneath it without the daemon.

use std::net::IpAddr;

use anyhow::Result;
use foldhash::HashMap;
use ipnet::IpNet;
use ratelimit_common::{
    address::{Address, Family},
    policy::{AddressTable, EntryClass},
};
use ratelimit_policy::model::{Access, Entry, Override, Policy};

use super::{
    overrides::{Chain, OverrideWriter},
    table::TableBuilder,
};

#[derive(Clone, Copy)]
enum Item<'a> {
    Entry(&'a Entry),
    Override(&'a Override),
}

/// All that covers the addresses up to `last`.
#[derive(Clone, Copy, Default)]
struct Layer {
    last: u128,
    class: EntryClass,
    chain: Chain,
    value: u32,
}

pub fn compile<'a>(
    policy: &'a Policy,
    overrides: &mut OverrideWriter<'a>,
    words: &mut Vec<u64>,
) -> Result<AddressTable> {
    let entries = policy.entries.iter().map(|entry| (entry.source, Item::Entry(entry)));
    let overridden = policy.overrides.iter().map(|it| (it.source, Item::Override(it)));
    let mut items: Vec<_> =
        entries.chain(overridden).map(|(net, item)| (AddressSpan::of(net), item)).collect();
    // Networks nest, so in this order each lies within those that are still open.
    items.sort_by_key(|(span, _)| (span.family.index(), span.first, !span.last));

    let mut classes = HashMap::default();
    let mut tables = AddressTable::default();
    for items in items.chunk_by(|a, b| a.0.family == b.0.family) {
        let family = items[0].0.family;
        let (mut table, mut open) = (TableBuilder::new(family), Vec::new());
        for &(span, item) in items {
            close(&mut open, &mut table, |layer| layer.last < span.first);
            let mut layer = Layer { last: span.last, ..open.last().copied().unwrap_or_default() };
            match item {
                Item::Entry(entry) => {
                    let until = match entry.access {
                        Access::Allow => &mut layer.class.allowed_until,
                        Access::Deny => &mut layer.class.denied_until,
                    };
                    *until = entry.until.max(*until);
                }
                Item::Override(it) => layer.chain = overrides.write(it, layer.chain, words)?,
            }
            layer.class.overrides = layer.chain.first;
            layer.value = *classes.entry(layer.class).or_insert_with(|| {
                let at = words.len() as u32;
                words.extend(layer.class.to_words());
                at
            });
            table.set_from(span.first, layer.value);
            open.push(layer);
        }
        close(&mut open, &mut table, |_| true);
        tables.0[family.index()] = table.finish(words);
    }
    Ok(tables)
}

fn close(open: &mut Vec<Layer>, table: &mut TableBuilder, has_ended: impl Fn(&Layer) -> bool) {
    while let Some(layer) = open.pop_if(|layer| has_ended(layer)) {
        if let Some(next) = layer.last.checked_add(1) {
            table.set_from(next, open.last().map_or(0, |beneath| beneath.value));
        }
    }
}

pub fn address_set(addresses: &[IpAddr], words: &mut Vec<u64>) -> AddressTable {
    let mut spans: Vec<_> =
        addresses.iter().map(|&address| AddressSpan::of(address.into())).collect();
    spans.sort_by_key(|span| span.first);
    spans.dedup();
    AddressTable([Family::IPV4, Family::IPV6].map(|family| {
        let mut table = TableBuilder::new(family);
        for span in spans.iter().filter(|span| span.family == family) {
            table.set_from(span.first, 1);
            if let Some(next) = span.last.checked_add(1) {
                table.set_from(next, 0);
            }
        }
        table.finish(words)
    }))
}

#[derive(Clone, Copy, PartialEq)]
struct AddressSpan {
    family: Family,
    first: u128,
    last: u128,
}

impl AddressSpan {
    fn of(network: IpNet) -> Self {
        let first = Address::from(network.network()).to_bits();
        let last = first | u128::MAX.checked_shr(network.prefix_len().into()).unwrap_or(0);
        Self { family: Family::of(network.addr()), first, last }
    }
}
