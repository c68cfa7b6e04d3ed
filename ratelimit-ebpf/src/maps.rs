//! Every map but the packet context. The daemon sets the sizes that are given as 1 here.

use aya_ebpf::{
    bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE},
    btf_maps::{Array, ArrayOfMaps, HashMap, LruHashMap, ProgramArray, RingBuf},
    macros::btf_map,
};
use ratelimit_common::{
    address::Address,
    control::Control,
    flow::{FlowLine, FlowState, Table},
    meter::CellWords,
    opaque::checked,
    outcome::Counter,
    policy::{self, FamilyTable, RuleName, RuleSlot, TableSlot},
    report::{Event, Sample},
    settings::{Settings, TestInput},
    state::{
        AdmissionLine, BanRecord, CacheKeys, CacheSet, Record, RecordId, Slot, SourceKey, State,
        Tally, TotalEntries,
    },
};

pub type Mapped<T, const LEN: usize = 1> = Array<T, LEN, { BPF_F_MMAPABLE as usize }>;
type WordArray = Array<u64, 1, { (BPF_F_MMAPABLE | BPF_F_INNER_MAP) as usize }>;

#[btf_map]
static CONTROL: Mapped<Control> = Array::new();
#[btf_map]
static TABLES: ArrayOfMaps<WordArray, { TableSlot::COUNT }> = ArrayOfMaps::new();
#[btf_map]
pub static NAMES: Mapped<RuleName, { RuleSlot::COUNT as usize }> = Array::new();

#[btf_map]
static STATE: Mapped<State> = Array::new();
#[btf_map]
pub static RECORDS: HashMap<RecordId, Record, 1> = HashMap::new();
#[btf_map]
pub static SLOTS: Mapped<Slot> = Array::new();
/// Sliding windows, by `Unit`. Empty until a limit uses one. The value must not be a struct, or
/// Linux 6.1 refuses a map that was made without BTF.
#[btf_map]
pub static CELLS: ArrayOfMaps<HashMap<u64, CellWords, 1>, 2> = ArrayOfMaps::new();
#[btf_map]
pub static BANS: LruHashMap<SourceKey, BanRecord, 1> = LruHashMap::new();
#[btf_map]
pub static TALLIES: LruHashMap<SourceKey, Tally, 1> = LruHashMap::new();
#[btf_map]
pub static ADMISSION: Mapped<AdmissionLine> = Array::new();

#[btf_map]
pub static FLOWS: Mapped<FlowLine, { Table::ALL_LINES as usize }> = Array::new();
#[btf_map]
static FLOW_STATE: Mapped<FlowState> = Array::new();
/// The indexes of the interfaces whose packets have come through the filter.
#[btf_map]
pub static PROTECTED: HashMap<u32, u8, 8192> = HashMap::new();

// Each CPU has its own part of these four. The kernel's per-CPU arrays cannot be memory-mapped,
// and a simulation could not choose the CPU.
#[btf_map]
pub static CACHE: Mapped<CacheSet> = Array::new();
#[btf_map]
pub static CACHE_KEYS: Mapped<CacheKeys> = Array::new();
#[btf_map]
pub static TOTAL_CACHE: Mapped<TotalEntries> = Array::new();
#[btf_map]
pub static COUNTERS: Mapped<Counter> = Array::new();

#[btf_map]
pub static EVENTS: RingBuf<Event, { 64 << 10 }> = RingBuf::new();
/// Empty unless somebody is capturing.
#[btf_map]
pub static TAP: ArrayOfMaps<RingBuf<Sample, { 64 << 10 }>, 1> = ArrayOfMaps::new();
#[btf_map]
pub static CALLEES: ProgramArray<2> = ProgramArray::new();
#[btf_map]
pub static TEST_INPUTS: Mapped<TestInput> = Array::new();

#[unsafe(no_mangle)]
// SAFETY: the settings are integers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads one of the [`SETTINGS`], which the loader has replaced behind the compiler's back.
macro_rules! setting {
    ($($field:ident).+) => {{
        let field = &raw const $crate::maps::SETTINGS.$($field).+;
        // SAFETY: the pointer is to a field of a static.
        unsafe { field.read_volatile() }
    }};
}
pub(crate) use setting;

#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.get(0)
}

#[inline(always)]
pub fn state() -> Option<&'static State> {
    STATE.get(0)
}

#[inline(always)]
pub fn flow_state() -> Option<&'static FlowState> {
    FLOW_STATE.get(0)
}

/// `None` for real packets.
#[inline(always)]
pub fn test_input() -> Option<&'static TestInput> {
    if core::intrinsics::likely(setting!(simulated) == 0) { None } else { TEST_INPUTS.get(0) }
}

/// A value to insert that is all zero, and not on the stack.
#[inline(always)]
pub fn zeroes<V: bytemuck::Zeroable>() -> &'static V {
    static ZEROES: [u64; 11] = [0; 11];
    const { assert!(size_of::<V>() <= size_of_val(&ZEROES)) };
    // SAFETY: zeroes are a valid `V`, and the helper that gets it only reads.
    unsafe { &*ZEROES.as_ptr().cast() }
}

/// One of the arrays that the address tables are stored in.
pub struct Words(&'static WordArray);

impl Words {
    #[inline(always)]
    pub fn of(slot: TableSlot) -> Option<Self> {
        TABLES.get(slot.0).map(Self)
    }
}

impl policy::Words for Words {
    #[inline(always)]
    fn word(&self, at: u32) -> u64 {
        self.0.get(at).map_or(0, |word| *word)
    }
}

/// The table's value for the address, or zero.
#[inline(always)]
pub fn search(slot: TableSlot, table: &FamilyTable, address: &Address) -> u32 {
    if core::intrinsics::likely(table.is_empty()) {
        return 0;
    }
    search_table(slot.0, table, address)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn search_table(slot: u32, table: &FamilyTable, address: &Address) -> u32 {
    match (checked(table), checked(address), Words::of(TableSlot(slot))) {
        (Some(table), Some(address), Some(words)) => table.find(&words, *address),
        _ => 0,
    }
}
