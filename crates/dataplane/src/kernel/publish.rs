//! Puts a policy in force: all that can fail first, then one store that switches every packet.

use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::generated::bpf_map_type;
use ratelimit_common::{
    meter::Cells,
    outcome::{Counter, CounterId},
    policy::{Generation, RuleSlot},
    state::{RuleState, SourceKey, State, Tier},
};
use ratelimit_policy::model::{Lists, Policy};

use super::{
    Filter,
    filter::random,
    mapped::Mapped,
    maps::{create_inner, set_inner},
    rule_slots::RuleNames,
    table::Table,
};
use crate::{
    compile,
    compile::{Compiled, ListLayout, ListTables, Target},
};

const BPF_F_MMAPABLE: u32 = 1 << 10;
/// Lets arrays of different lengths into one map of maps.
const BPF_F_INNER_MAP: u32 = 1 << 12;

/// The parts of a published policy that the bank only points to.
pub(super) struct InForce {
    pub names: RuleNames,
    pub entries: MapData,
    pub lists: Arc<LoadedLists>,
}

/// Lists in the kernel's memory, which no packet sees until a policy that has them is applied.
pub struct LoadedLists {
    pub(super) words: MapData,
    layout: ListLayout,
}

impl LoadedLists {
    /// The slow part of preparing a policy. It needs no filter, so it can run on another thread.
    pub fn new(lists: &Lists) -> Result<Self> {
        let ListTables { words, layout } = ListTables::compile(lists);
        Ok(Self { words: word_array("lists", &words)?, layout })
    }
}

pub struct Prepared {
    pub(super) compiled: Compiled,
    pub(super) next: InForce,
}

impl Filter {
    /// `None` keeps the lists that are loaded. Changes no verdict.
    pub fn prepare(&mut self, policy: &Policy, lists: Option<&Lists>) -> Result<Prepared> {
        self.prepare_loaded(policy, lists.map(LoadedLists::new).transpose()?.map(Arc::new))
    }

    pub fn prepare_loaded(
        &mut self,
        policy: &Policy,
        lists: Option<Arc<LoadedLists>>,
    ) -> Result<Prepared> {
        let lists = match lists {
            Some(lists) => lists,
            None => self.in_force.as_ref().context("no lists are loaded")?.lists.clone(),
        };
        let ids = self.slots.plan(policy, self.bank())?;
        let target = Target {
            tick: self.sizes.tick,
            cpus: self.sizes.cpus,
            max_sources: self.sizes.sources,
        };
        let compiled = compile::compile(policy, &ids, &lists.layout, target)?;
        if compiled.uses_sliding_window && self.cells.is_none() {
            self.cells =
                Some([self.cells_for(Tier::Established)?, self.cells_for(Tier::Probation)?]);
        }
        let entries = word_array("entries", &compiled.words)?;
        Ok(Prepared {
            compiled,
            next: InForce { names: RuleNames::new(policy, &ids), entries, lists },
        })
    }

    /// An error means that the old policy is still in force.
    pub fn apply(&mut self, Prepared { compiled, next }: Prepared) -> Result<()> {
        let Compiled { mut bank, flags, own_ports, .. } = compiled;
        let old_lists_slot = self.bank().lists_slot;
        let new_lists =
            self.in_force.as_ref().is_none_or(|it| !Arc::ptr_eq(&it.lists, &next.lists));
        bank.entries_slot = self.bank().entries_slot.next_for_entries();
        bank.lists_slot = if new_lists { old_lists_slot.next_for_lists() } else { old_lists_slot };
        let tables = &self.maps.clone().tables;
        if new_lists {
            set_inner(tables, bank.lists_slot.0, Some(&next.lists.words))?;
        }
        // This also waits out every packet that is still reading the spare bank.
        set_inner(tables, bank.entries_slot.0, Some(&next.entries))?;

        for (id, name) in next.names.iter() {
            if !self.slots.is_taken_by(id) {
                self.clear_slot(id.slot())?;
                self.slots.give(id, name);
            }
        }
        let current = self.control().generation.get();
        let spare = 1 - current.bank();
        self.control.write(|control| &control[0].banks[spare], &*bank);
        let tap = current.0 & if self.in_force.is_some() { Generation::TAP } else { 0 };
        if self.control().own_ports.get() != own_ports {
            self.doubt_peers();
            self.control().own_ports.set(own_ports);
        }
        self.publish(flags | tap | spare as u64);

        let in_force = self.in_force.insert(next);
        if new_lists && old_lists_slot.is_for_lists() {
            // The old lists can go once no packet is left that started under them.
            set_inner(tables, bank.entries_slot.0, Some(&in_force.entries))
                .and_then(|()| set_inner(tables, old_lists_slot.0, None))
                .unwrap_or_else(|cause| tracing::warn!("cannot free the old lists: {cause:#}"));
        }
        Ok(())
    }

    /// Voids every cached verdict, and changes the flags that are in force.
    pub(super) fn republish(&self, change: impl FnOnce(u64) -> u64) {
        self.publish(change(self.control().generation.get().0 & Generation::FLAGS));
    }

    fn publish(&self, flags: u64) {
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.control().generation.set(Generation(random() & !Generation::FLAGS | flags));
    }

    /// Makes way for a new rule, without losing what the last one counted.
    fn clear_slot(&mut self, slot: RuleSlot) -> Result<()> {
        let at = std::mem::offset_of!(State, rules) + usize::from(slot.0) * size_of::<RuleState>();
        self.state.write_bytes(at, &[0; size_of::<RuleState>()]);
        if !self.slots.was_ever_given(slot) {
            return Ok(());
        }
        for map in self.counters.values() {
            let counters = Mapped::<Counter>::new(map)?;
            for (from, to) in CounterId::of_rule(slot).zip(CounterId::of_rule(RuleSlot::RETIRED)) {
                for cpu in 0..self.sizes.cpus {
                    let [from, to] = [from, to].map(|id| &counters[id.on_cpu(cpu) as usize]);
                    for (from, to) in [(&from.packets, &to.packets), (&from.bytes, &to.bytes)] {
                        to.add(from.get());
                        from.set(0);
                    }
                }
            }
        }
        Ok(())
    }

    /// Sliding windows need as much memory again, so their maps are made only on demand.
    fn cells_for(&self, tier: Tier) -> Result<Table<Cells>> {
        let pin = self.pins().map(|pins| pins.map(&format!("CELLS_{}", tier as u32)));
        let map = match &pin {
            Some(pin) if pin.exists() => MapData::from_pin(pin)?,
            _ => {
                let (kind, len) = (bpf_map_type::BPF_MAP_TYPE_LRU_HASH, self.sizes.of(tier));
                let map = create_inner(
                    "cells",
                    kind,
                    (size_of::<SourceKey>(), size_of::<Cells>()),
                    len,
                    0,
                )?;
                pin.map(|pin| map.pin(pin)).transpose()?;
                map
            }
        };
        set_inner(&self.maps.cells, tier as u32, Some(&map))?;
        Table::new(map)
    }
}

fn word_array(name: &str, words: &[u64]) -> Result<MapData> {
    let (kind, flags) = (bpf_map_type::BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE | BPF_F_INNER_MAP);
    let len = words.len().try_into().context("the lists are too large")?;
    let map = create_inner(name, kind, (size_of::<u32>(), size_of::<u64>()), len, flags)?;
    Mapped::<u64>::new(&map)?.write_bytes(0, bytemuck::cast_slice(words));
    Ok(map)
}
