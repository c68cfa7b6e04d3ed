//! Creates or opens the program's maps, and holds handles to them.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Map, MapData},
};
use aya_obj::generated::bpf_map_type;
use ratelimit_common::{
    control::Control,
    flow::{FlowState, FlowTime},
    policy::{Bank, Generation},
    settings::Settings,
    state::{BanRecord, Record, RecordId, SourceKey, State, Tally},
    time::Moment,
};
use ratelimit_policy::clock::nanos;

use super::{
    mapped::Mapped,
    pins::MapPins,
    program::Framing,
    sizes::Sizes,
    sys::{ElementCommand, element},
    table::BpfHashMap,
};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/ratelimit.o");

/// The maps that the programs of all interfaces share.
pub const SHARED: [&str; 21] = [
    "FLOWS",
    "FLOW_STATE",
    "PROTECTED",
    "CONTROL",
    "TABLES",
    "NAMES",
    "STATE",
    "RECORDS",
    "SLOTS",
    "CELLS",
    "BANS",
    "TALLIES",
    "ADMISSION",
    "CACHE",
    "CACHE_KEYS",
    "TOTAL_CACHE",
    "CONTEXTS",
    "CLASSES",
    "EVENTS",
    "TAP",
    "TEST_INPUTS",
];

/// Opens or creates the maps of one program. Its counters are pinned if it has an interface.
pub fn instantiate(
    sizes: Sizes,
    pins: Option<&MapPins>,
    interface: Option<&str>,
    framing: Framing,
) -> Result<Ebpf> {
    let settings = Settings {
        tick_nanos: nanos(sizes.machine.tick) as u32,
        flow_time_scale: FlowTime::scale(nanos(sizes.machine.tick)),
        cache: sizes.cache(),
        table: sizes.table(),
        admission_lines: sizes.admission_lines(),
        raw_ip: (framing == Framing::Raw).into(),
        simulated: sizes.simulated.into(),
    };
    let log_level = if sizes.simulated { 0 } else { aya_log::Level::Info as u8 };
    let mut loader = EbpfLoader::new();
    // The program reads no kernel structure that needs relocating.
    loader
        .btf(None)
        .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
        .override_global(aya_log::LEVEL, &log_level, true);
    for (name, len) in sizes.of_maps() {
        loader.map_max_entries(name, len);
    }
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
    pub sizes: Sizes,
    control: Mapped<Control>,
    state: Mapped<State>,
    /// For whoever needs to write more than single words.
    pub control_map: MapData,
    pub state_map: MapData,
    pub tables: MapData,
    pub names: MapData,
    pub records: BpfHashMap<RecordId, Record>,
    pub slots: MapData,
    pub cells: MapData,
    pub bans: BpfHashMap<SourceKey, BanRecord>,
    pub tallies: BpfHashMap<SourceKey, Tally>,
    pub admission: MapData,
    pub cache: MapData,
    pub cache_keys: MapData,
    pub flows: MapData,
    flow_state: MapData,
    pub protected: BpfHashMap<u32, u8>,
    pub events: MapData,
    pub tap: MapData,
    pub test_inputs: MapData,
}

impl Maps {
    pub fn of(ebpf: &Ebpf, sizes: Sizes) -> Result<Self> {
        let map = |name| handle(ebpf, name);
        Ok(Self {
            sizes,
            control: Mapped::new(&map("CONTROL")?)?,
            state: Mapped::new(&map("STATE")?)?,
            control_map: map("CONTROL")?,
            state_map: map("STATE")?,
            tables: map("TABLES")?,
            names: map("NAMES")?,
            records: BpfHashMap::new(map("RECORDS")?)?,
            slots: map("SLOTS")?,
            cells: map("CELLS")?,
            bans: BpfHashMap::new(map("BANS")?)?,
            tallies: BpfHashMap::new(map("TALLIES")?)?,
            admission: map("ADMISSION")?,
            cache: map("CACHE")?,
            cache_keys: map("CACHE_KEYS")?,
            flows: map("FLOWS")?,
            flow_state: map("FLOW_STATE")?,
            protected: BpfHashMap::new(map("PROTECTED")?)?,
            events: map("EVENTS")?,
            tap: map("TAP")?,
            test_inputs: map("TEST_INPUTS")?,
        })
    }

    pub fn control(&self) -> &Control {
        &self.control[0]
    }

    pub fn state(&self) -> &State {
        &self.state[0]
    }

    pub fn flow_state(&self) -> Result<Mapped<FlowState>> {
        Mapped::new(&self.flow_state)
    }

    pub fn generation(&self) -> Generation {
        self.control().generation.get()
    }

    /// The bank in use.
    pub fn bank(&self) -> &Bank {
        self.control().bank(self.generation())
    }

    /// Call after putting a ban in the map.
    pub fn enforce_ban(&self, source: &SourceKey, until: Moment) {
        let (bans, generation) = (&self.state().bans, self.generation());
        bans.include(source.family(), source.prefix(), until);
        if source.prefix() > 64 && !generation.has(Generation::FINE_IPV6) {
            self.control().generation.publish(generation.flags() | Generation::FINE_IPV6, true);
        }
        self.control().invalidate(source);
    }

    pub fn record_id(&self, key: &SourceKey) -> RecordId {
        key.id(self.control().seed.get())
    }
}

/// A handle of its own to one of the object's maps.
pub fn handle(ebpf: &Ebpf, name: &str) -> Result<MapData> {
    match ebpf.map(name) {
        Some(
            Map::Array(map)
            | Map::ArrayOfMaps(map)
            | Map::HashMap(map)
            | Map::LruHashMap(map)
            | Map::RingBuf(map),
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
