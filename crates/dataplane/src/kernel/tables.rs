//! A policy's address tables in the kernel's memory, and the program's own lookups run on them.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::generated::bpf_map_type;
use ratelimit_common::{
    address::{Address, Family},
    policy::{self as compiled, Action, Bank, Shape, SourceClass, Transport},
};
use ratelimit_policy::{
    clock,
    model::{Access, Lists},
};

use super::{mapped::Mapped, maps::create_inner, rule_slots::RuleNames};
use crate::compile::{Digest, ListLayout, ListTables};

/// The parts of a policy that the bank only points to.
pub struct Tables {
    pub names: RuleNames,
    pub entries: MapData,
    pub lists: Arc<LoadedLists>,
    pub digest: Digest,
}

/// Lists in the kernel's memory, which no packet sees until a policy that has them is applied.
pub struct LoadedLists {
    pub(super) words: MapData,
    pub(super) layout: ListLayout,
}

impl LoadedLists {
    /// The slow part of preparing a policy. It needs no filter, so it can run on another thread.
    pub fn new(lists: &Lists) -> Result<Self> {
        let ListTables { words, layout } = ListTables::compile(lists);
        Ok(Self { words: word_array("lists", &words)?, layout })
    }
}

/// An address as the program sees it.
pub struct ClassifiedSource {
    pub family: Family,
    pub address: Address,
    pub class: SourceClass,
}

impl ClassifiedSource {
    pub fn access(&self) -> Option<Access> {
        let now = clock::now();
        match self.class.access(u32::MAX, |end| end <= now) {
            compiled::Access::Allowed(_) => Some(Access::Allow),
            compiled::Access::Denied(_) => Some(Access::Deny),
            compiled::Access::Unlisted => None,
        }
    }
}

/// What drops every packet of a TCP connection.
pub enum Block {
    Denied,
    /// The name of a rule whose action is `drop`.
    Rule(String),
}

impl Tables {
    pub fn classify(&self, bank: &Bank, ip: IpAddr) -> Result<ClassifiedSource> {
        let sender = (Family::of(ip), Address::from(ip));
        let translated = bank.translate(sender.1).filter(|_| ip.is_ipv6());
        let (family, address) = translated.map_or(sender, |ipv4| (Family::IPV4, ipv4));
        let (entries, lists) = (Mapped::new(&self.entries)?, Mapped::new(&self.lists.words)?);
        let (entries, lists): (&[u64], &[u64]) = (&entries, &lists);
        let mut class = SourceClass { from: bank.without_from, ..SourceClass::default() };
        for (of, at) in [(family, address)].into_iter().chain(translated.map(|_| sender)) {
            if let found @ 1.. = bank.entries.of(of).find(entries, at) {
                class.add_entries(entries, found, of != family);
            }
            if let found @ 1.. = bank.listed.of(of).find(lists, at) {
                class.add_lists(lists, found);
            }
        }
        Ok(ClassifiedSource { family, address, class })
    }

    /// For the packets that `client` sends on an established connection.
    pub fn blocks_tcp(
        &self,
        bank: &Bank,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<Option<Block>> {
        let source = self.classify(bank, client.ip())?;
        if let Some(access) = source.access() {
            return Ok((access == Access::Deny).then_some(Block::Denied));
        }
        let words: &[u64] = &Mapped::new(&self.lists.words)?;
        let to = bank.destinations.of(Family::of(server.ip())).find(words, server.ip().into());
        let transport = Transport::new(Transport::TCP, Shape::Established);
        let matching = (bank.services.rules(transport, client.port(), server.port()))
            .and(&source.class.from)
            .and(&bank.rules_to(words, to));
        let rule = bank.rule(bank.first_enforcing(&matching));
        let name =
            self.names.of(rule.id).filter(|_| rule.action == Action::DROP && rule.dry_run == 0);
        Ok(name.map(|name| Block::Rule(name.to_string())))
    }
}

pub fn word_array(name: &str, words: &[u64]) -> Result<MapData> {
    const BPF_F_MMAPABLE: u32 = 1 << 10;
    /// Lets arrays of different lengths into one map of maps.
    const BPF_F_INNER_MAP: u32 = 1 << 12;
    let (kind, flags) = (bpf_map_type::BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
    let len = words.len().try_into().context("the lists are too large")?;
    let map = create_inner(name, kind, (size_of::<u32>(), size_of::<u64>()), len, flags)?;
    Mapped::<u64>::new(&map)?.write_bytes(0, bytemuck::cast_slice(words));
    Ok(map)
}
