//! Puts a policy in force: all that can fail first, then one store that switches every packet.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::generated::bpf_map_type;
use ratelimit_common::{
    control::Control,
    meter::{Cells, Unit},
    policy::{Generation, RuleSlot},
    state::{RecordId, RuleState, State},
};
use ratelimit_policy::{clock, model::Policy};

use super::{
    counters::Counters,
    mapped::Mapped,
    maps::{Maps, create_inner, set_inner},
    pins::MapPins,
    rule_slots::{RuleNames, RuleSlots},
    table::BpfHashMap,
    tables::{Block, LoadedLists, Tables, word_array},
};
use crate::compile::{self, Compiled, Digest, Platform};

pub struct Publisher {
    maps: Arc<Maps>,
    control: Mapped<Control>,
    state: Mapped<State>,
    pub slots: RuleSlots,
    /// By unit, once a limit has used a sliding window.
    pub cells: [Option<BpfHashMap<RecordId, Cells>>; 2],
    /// `None` until this daemon has applied a policy.
    in_force: Option<Tables>,
}

pub struct PreparedPolicy {
    pub(super) compiled: Compiled,
    tables: Tables,
}

impl PreparedPolicy {
    /// Like [`Filter::blocks_tcp`](super::Filter::blocks_tcp), once this policy is applied.
    pub fn blocks_tcp(&self, client: SocketAddr, server: SocketAddr) -> Result<Option<Block>> {
        self.tables.blocks_tcp(&self.compiled.bank, client, server)
    }
}

impl Publisher {
    pub fn new(maps: Arc<Maps>) -> Result<Self> {
        Ok(Self {
            control: Mapped::new(&maps.control_map)?,
            state: Mapped::new(&maps.state_map)?,
            slots: RuleSlots::new(&maps.names)?,
            cells: [None, None],
            in_force: None,
            maps,
        })
    }

    pub fn in_force(&self) -> Result<&Tables> {
        self.in_force.as_ref().context("no policy is in force")
    }

    pub fn names(&self) -> RuleNames {
        self.in_force.as_ref().map(|it| it.names.clone()).unwrap_or_default()
    }

    pub fn prepare(
        &mut self,
        policy: &Policy,
        lists: Option<Arc<LoadedLists>>,
        pins: Option<&MapPins>,
    ) -> Result<PreparedPolicy> {
        let lists = match lists {
            Some(lists) => lists,
            None => self.in_force()?.lists.clone(),
        };
        let (ids, machine) = (self.slots.plan(policy, self.maps.bank())?, self.maps.sizes.machine);
        let platform = Platform { tick: machine.tick, cpus: machine.online_cpus };
        let compiled = compile::compile(policy, &ids, &lists.layout, platform)?;
        for unit in [Unit::Packets, Unit::Bytes] {
            if compiled.uses_sliding_window[unit as usize] && self.cells[unit as usize].is_none() {
                self.cells[unit as usize] = Some(self.create_cells(unit, pins)?);
            }
        }
        let (names, entries) =
            (RuleNames::new(policy, &ids), word_array("entries", &compiled.words)?);
        Ok(PreparedPolicy {
            compiled,
            tables: Tables { names, entries, lists, digest: Digest::of(policy) },
        })
    }

    /// An error means that the old policy is still in force.
    pub fn apply(
        &mut self,
        PreparedPolicy { compiled, tables }: PreparedPolicy,
        counters: &Counters,
    ) -> Result<()> {
        let (maps, Compiled { mut bank, mut flags, .. }) = (self.maps.clone(), compiled);
        let old_lists_slot = maps.bank().lists_slot;
        let same_lists = self.in_force.as_ref().filter(|it| Arc::ptr_eq(&it.lists, &tables.lists));
        let changed = same_lists.and_then(|earlier| tables.digest.changes_since(&earlier.digest));
        let has_new_lists = same_lists.is_none();
        bank.entries_slot = maps.bank().entries_slot.next_for_entries();
        bank.lists_slot =
            if has_new_lists { old_lists_slot.next_for_lists() } else { old_lists_slot };
        if has_new_lists {
            set_inner(&maps.tables, bank.lists_slot.0, Some(&tables.lists.words))?;
        }
        // This also waits for every packet that is still reading the spare bank.
        set_inner(&maps.tables, bank.entries_slot.0, Some(&tables.entries))?;

        for (id, name) in tables.names.iter() {
            if !self.slots.is_taken_by(id) {
                self.clear_slot(id.slot(), counters)?;
                self.slots.give(id, name);
            }
        }
        let (control, current) = (maps.control(), maps.generation());
        let spare = 1 - current.bank();
        self.control.write(|control| &control[0].banks[spare], &*bank);
        if self.in_force.is_some() {
            flags |= current.flags() & Generation::TAP;
        }
        // A ban outlives the rule that made it.
        if maps.state().bans.splits_ipv6_networks(clock::now()) {
            flags |= Generation::FINE_IPV6;
        }
        let changed = changed.filter(|_| flags == current.flags() & !Generation::SECOND_BANK);
        control.generation.publish(flags | spare as u32, changed.is_none());
        changed.into_iter().flatten().for_each(|group| control.changes.invalidate(group));

        let in_force = self.in_force.insert(tables);
        if has_new_lists && old_lists_slot.is_for_lists() {
            // The old lists can go once no packet is left that started under them.
            set_inner(&maps.tables, bank.entries_slot.0, Some(&in_force.entries))
                .and_then(|()| set_inner(&maps.tables, old_lists_slot.0, None))
                .unwrap_or_else(|cause| tracing::warn!("cannot free the old lists: {cause:#}"));
        }
        Ok(())
    }

    /// Makes way for a new rule, without losing what the last one counted.
    fn clear_slot(&mut self, slot: RuleSlot, counters: &Counters) -> Result<()> {
        // The last rule's records stay in the table until they are evicted.
        let records = self.maps.state().rule(slot).records.get();
        let at = std::mem::offset_of!(State, rules) + usize::from(slot.0) * size_of::<RuleState>();
        self.state.write_bytes(at, &[0; size_of::<RuleState>()]);
        self.maps.state().rule(slot).records.set(records);
        if self.slots.was_ever_given(slot) { counters.retire(slot) } else { Ok(()) }
    }

    /// A sliding window needs as much memory again, so its map is made only on demand.
    fn create_cells(
        &self,
        unit: Unit,
        pins: Option<&MapPins>,
    ) -> Result<BpfHashMap<RecordId, Cells>> {
        let pin = pins.map(|pins| pins.map(&format!("CELLS_{}", unit as u32)));
        let map = match &pin {
            Some(pin) if pin.exists() => MapData::from_pin(pin)?,
            _ => {
                let (kind, sizes) =
                    (bpf_map_type::BPF_MAP_TYPE_HASH, (size_of::<RecordId>(), size_of::<Cells>()));
                let map = create_inner("cells", kind, sizes, self.maps.sizes.cells(), 0)?;
                pin.map(|pin| map.pin(pin)).transpose()?;
                map
            }
        };
        set_inner(&self.maps.cells, unit as u32, Some(&map))?;
        BpfHashMap::new(map)
    }
}
