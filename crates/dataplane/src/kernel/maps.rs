//! The program's maps: their sizes, their creation, and handles to them.

use std::{
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Map, MapData},
};
use aya_obj::generated::bpf_map_type;
use ratelimit_common::{
    outcome::CounterId,
    settings::{Scene, Settings},
    state::{BanRecord, Record, Tally, Tier},
};
use ratelimit_policy::clock::nanos;

use super::{
    pins::Pins,
    program::Framing,
    sys::{ElementCommand, element},
    table::Table,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/ratelimit.o");

pub const OTHER_LAYOUT: &str = "a pinned map is not in the form that its name promises; run `ratelimit detach` and start again";

/// The maps that the programs of all interfaces share.
const SHARED: [&str; 16] = [
    "CONTROL",
    "TABLES",
    "NAMES",
    "STATE",
    "SOURCES",
    "PROBATION",
    "CELLS",
    "BANS",
    "TALLIES",
    "SIEVE",
    "CACHE",
    "CACHE_KEYS",
    "CASE",
    "EVENTS",
    "TAP",
    "SCENE",
];

/// The default table, for which the other sizes are chosen to stay within 64 MiB on two CPUs.
const USUAL_SOURCES: u32 = 1 << 18;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub sources: u32,
    pub cpus: u32,
    pub tick: Duration,
    pub simulated: bool,
}

impl Sizes {
    /// A small table needs no less room beside it, since floods are no smaller for it.
    fn scale(self) -> u32 {
        self.sources.max(USUAL_SOURCES)
    }

    pub fn of(self, tier: Tier) -> u32 {
        match tier {
            Tier::Established => self.sources,
            Tier::Probation => self.scale() / 32 * 7,
        }
    }

    pub fn sieve_lines(self) -> u32 {
        self.scale() / 4
    }

    /// NICs spread sources over the CPUs, so more CPUs need less each. Sets come in pairs.
    fn cache_sets_per_cpu(self) -> u32 {
        (self.scale() / 8 * 3 / self.cpus.max(2)).max(1024) & !1
    }

    /// Leaves room for the bursts of the eviction budgets.
    /// An LRU starts to evict while each CPU may still hold 128 free elements.
    fn free_room(self) -> u32 {
        (self.sources / 4 * 3).saturating_sub(128 * self.cpus)
    }
}

/// Opens or creates the maps of one program. Its counters are pinned if it has an interface.
pub fn instantiate(
    sizes: Sizes,
    pins: Option<&Pins>,
    interface: Option<&str>,
    framing: Framing,
) -> Result<Ebpf> {
    let settings = Settings {
        tick_nanos: nanos(sizes.tick) as u32,
        cache_sets_per_cpu: sizes.cache_sets_per_cpu(),
        sieve_lines: sizes.sieve_lines(),
        free_room: sizes.free_room(),
        raw_ip: (framing == Framing::Raw).into(),
        simulated: sizes.simulated.into(),
    };
    let log_level = if sizes.simulated { 0 } else { aya_log::Level::Info as u8 };
    let mut loader = EbpfLoader::new();
    // The program reads no kernel structure that needs relocating.
    loader
        .btf(None)
        .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("SOURCES", sizes.of(Tier::Established))
        .map_max_entries("PROBATION", sizes.of(Tier::Probation))
        .map_max_entries("BANS", sizes.scale() / 16)
        .map_max_entries("TALLIES", sizes.scale() / 64)
        .map_max_entries("SIEVE", sizes.sieve_lines())
        .map_max_entries("CACHE", sizes.cpus * sizes.cache_sets_per_cpu())
        .map_max_entries("CACHE_KEYS", sizes.cpus * sizes.cache_sets_per_cpu())
        .map_max_entries("SCENE", if sizes.simulated { 1 + Scene::BATCH } else { 1 })
        .map_max_entries("COUNTERS", sizes.cpus * CounterId::PER_CPU);
    if let Some(pins) = pins {
        for name in SHARED {
            loader.map_pin_path(name, pins.map(name));
        }
        if let Some(interface) = interface {
            loader.map_pin_path("COUNTERS", pins.counters(interface));
        }
    }
    loader.load(OBJECT).context("cannot create the BPF maps; if memory is short, lower max_sources")
}

pub struct Maps {
    pub control: MapData,
    pub tables: MapData,
    pub names: MapData,
    pub state: MapData,
    pub sources: Table<Record>,
    pub probation: Table<Record>,
    pub cells: MapData,
    pub bans: Table<BanRecord>,
    pub tallies: Table<Tally>,
    pub sieve: MapData,
    pub cache: MapData,
    pub cache_keys: MapData,
    pub events: MapData,
    pub tap: MapData,
    pub scene: MapData,
}

impl Maps {
    pub fn of(ebpf: &Ebpf) -> Result<Self> {
        let map = |name| handle(ebpf, name);
        Ok(Self {
            control: map("CONTROL")?,
            tables: map("TABLES")?,
            names: map("NAMES")?,
            state: map("STATE")?,
            sources: Table::new(map("SOURCES")?)?,
            probation: Table::new(map("PROBATION")?)?,
            cells: map("CELLS")?,
            bans: Table::new(map("BANS")?)?,
            tallies: Table::new(map("TALLIES")?)?,
            sieve: map("SIEVE")?,
            cache: map("CACHE")?,
            cache_keys: map("CACHE_KEYS")?,
            events: map("EVENTS")?,
            tap: map("TAP")?,
            scene: map("SCENE")?,
        })
    }

    pub fn records(&self, tier: Tier) -> &Table<Record> {
        match tier {
            Tier::Established => &self.sources,
            Tier::Probation => &self.probation,
        }
    }
}

/// A handle of its own to one of the object's maps.
pub fn handle(ebpf: &Ebpf, name: &str) -> Result<MapData> {
    match ebpf.map(name) {
        Some(
            Map::Array(map) | Map::ArrayOfMaps(map) | Map::LruHashMap(map) | Map::RingBuf(map),
        ) => duplicate(map),
        _ => anyhow::bail!("the XDP object has no map {name}"),
    }
}

pub fn duplicate(map: &MapData) -> Result<MapData> {
    Ok(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?)
}

/// A map that goes into one of the maps of maps.
pub fn create_inner(
    name: &str,
    kind: bpf_map_type,
    (key_size, value_size): (usize, usize),
    len: u32,
    flags: u32,
) -> Result<MapData> {
    let shape =
        aya_obj::Map::new_from_params(kind as u32, key_size as u32, value_size as u32, len, flags);
    MapData::create(shape, name, None).context("cannot create a BPF map; free some memory")
}

/// Sets or empties a slot. The kernel returns only when no program is left that started before.
pub fn set_inner(outer: &MapData, slot: u32, inner: Option<&MapData>) -> Result<()> {
    let mut fd = inner.map(|map| map.fd().as_fd().as_raw_fd());
    let (command, value) = match &mut fd {
        Some(fd) => (ElementCommand::Replace, std::ptr::from_mut(fd).cast()),
        None => (ElementCommand::Delete, std::ptr::null_mut()),
    };
    // SAFETY: an array of maps has keys and values of 32 bits.
    unsafe { element(command, outer.fd().as_fd(), (&raw const slot).cast(), value) }
        .context("cannot change a BPF map")?;
    Ok(())
}
