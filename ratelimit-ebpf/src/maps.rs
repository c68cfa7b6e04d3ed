//! Every map. The daemon sets the sizes that are given as 1 here.

use aya_ebpf::{
    bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE, BPF_NOEXIST},
    btf_maps::{Array, ArrayOfMaps, LruHashMap, PerCpuArray, ProgramArray, RingBuf},
    helpers::bpf_get_smp_processor_id,
    macros::btf_map,
};
use bytemuck::Zeroable;
use ratelimit_common::{
    meter::CellWords,
    outcome::Counter,
    policy::{self, Bank, Control, Generation, RuleName, RuleSlot, TableSlot},
    report::{Event, Sample},
    settings::{Scene, Settings},
    state::{BanRecord, CacheKeys, CacheSet, Record, SieveLine, SourceKey, State, Tally},
};

use crate::case::Case;

type Mapped<T, const LEN: usize = 1> = Array<T, LEN, { BPF_F_MMAPABLE as usize }>;
pub type Table<V> = LruHashMap<SourceKey, V, 1>;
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
pub static SOURCES: Table<Record> = Table::new();
#[btf_map]
pub static PROBATION: Table<Record> = Table::new();
/// By tier. Empty until a limit uses a sliding window. The value must not be a struct, or
/// Linux 6.1 refuses a map that was made without BTF.
#[btf_map]
pub static CELLS: ArrayOfMaps<Table<CellWords>, 2> = ArrayOfMaps::new();
#[btf_map]
pub static BANS: Table<BanRecord> = Table::new();
#[btf_map]
pub static TALLIES: Table<Tally> = Table::new();
#[btf_map]
pub static SIEVE: Mapped<SieveLine> = Array::new();

// These three have a stretch for each CPU. The kernel's per-CPU arrays cannot be memory-mapped.
#[btf_map]
pub static CACHE: Mapped<CacheSet> = Array::new();
#[btf_map]
pub static CACHE_KEYS: Mapped<CacheKeys> = Array::new();
#[btf_map]
pub static COUNTERS: Mapped<Counter> = Array::new();

#[btf_map]
static CASE: PerCpuArray<Case, 1> = PerCpuArray::new();
#[btf_map]
pub static EVENTS: RingBuf<Event, { 64 << 10 }> = RingBuf::new();
/// Empty unless somebody is capturing.
#[btf_map]
pub static TAP: ArrayOfMaps<RingBuf<Sample, { 64 << 10 }>, 1> = ArrayOfMaps::new();
#[btf_map]
pub static CALLEES: ProgramArray<2> = ProgramArray::new();
#[btf_map]
pub static SCENE: Mapped<Scene> = Array::new();

#[unsafe(no_mangle)]
pub static SETTINGS: Settings = Settings {
    tick_nanos: 0,
    cache_sets_per_cpu: 0,
    sieve_lines: 0,
    free_room: 0,
    raw_ip: 0,
    simulated: 0,
};

/// Reads one of the [`SETTINGS`], which the loader has replaced behind the compiler's back.
macro_rules! setting {
    ($field:ident) => {{
        let field = &raw const $crate::maps::SETTINGS.$field;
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
pub fn bank(generation: Generation) -> Option<&'static Bank> {
    Some(&control()?.banks[generation.bank()])
}

#[inline(always)]
pub fn state() -> Option<&'static State> {
    STATE.get(0)
}

/// Call once for each packet.
#[inline(always)]
pub fn case() -> Option<&'static mut Case> {
    // SAFETY: it is this CPU's own, and a CPU finishes one packet before it starts another.
    Some(unsafe { &mut *CASE.get_ptr_mut(0)? })
}

/// `None` for real packets.
#[inline(always)]
pub fn scene() -> Option<&'static Scene> {
    if core::intrinsics::likely(setting!(simulated) == 0) { None } else { SCENE.get(0) }
}

/// A simulation's verdicts must not depend on where it is scheduled.
#[inline(always)]
pub fn cpu() -> u32 {
    if setting!(simulated) != 0 {
        return 0;
    }
    // SAFETY: the helper has no arguments and cannot fail.
    unsafe { bpf_get_smp_processor_id() }
}

/// Takes the key by value because Linux 6.1 wants it on the caller's own stack.
#[inline(always)]
pub fn find<V>(table: &Table<V>, key: SourceKey) -> Option<&V> {
    // SAFETY: the table is preallocated, so the memory stays a `V` even if it is evicted.
    unsafe { table.get(key) }
}

/// Adds `value`, or else zeroes, unless another CPU was first. Tells whether it did.
#[inline(always)]
pub fn insert<V: Zeroable>(table: &Table<V>, key: SourceKey, value: Option<&V>) -> bool {
    // As large as any value, and not on the stack.
    static ZEROES: [u64; 11] = [0; 11];
    const { assert!(size_of::<V>() <= size_of_val(&ZEROES)) };
    // SAFETY: zeroes are a valid `V`, and the helper only reads it.
    let value = value.unwrap_or(unsafe { &*ZEROES.as_ptr().cast() });
    table.insert(key, value, BPF_NOEXIST.into()).is_ok()
}

#[inline(always)]
pub fn find_or_insert<V: Zeroable>(table: &Table<V>, key: SourceKey) -> Option<&V> {
    find(table, key).or_else(|| {
        insert(table, key, None);
        find(table, key)
    })
}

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
