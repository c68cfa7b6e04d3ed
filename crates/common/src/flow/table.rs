//! The tables of flows: set-associative, with one word for a flow and one cache line for a lookup.
//!
//! They are apart so that nothing but the host's own opens can take room from its own flows, and no
//! UDP flood from its established connections.

use bytemuck::Zeroable;

use super::FlowTime;
use crate::{
    hash::position,
    opaque::{element, opaque},
    shared::Word,
};

const WAYS: usize = 8;
pub(super) const SECOND: u32 = FlowTime::PER_SECOND;
pub(super) const MINUTE: u32 = 60 * SECOND;

#[repr(C)]
#[derive(Zeroable)]
pub struct FlowLine([Word; WAYS]);

/// The lines of all three tables.
pub trait Lines {
    fn line(&self, index: u32) -> Option<&FlowLine>;
}

impl Lines for &[FlowLine] {
    fn line(&self, index: u32) -> Option<&FlowLine> {
        self.get(index as usize)
    }
}

#[derive(Clone, Copy)]
pub struct Table {
    first: u32,
    lines: u32,
}

impl Table {
    /// The flows that the host has opened.
    pub const OWN: Self = Self { first: 0, lines: 48_000 };
    /// The TCP connections that others have opened.
    pub const ACCEPTED: Self = Self::OWN.then(45_000);
    /// Who has sent UDP unasked, and the sockets that have answered.
    pub const CLIENTS: Self = Self::ACCEPTED.then(32_000);
    pub const ALL_LINES: u32 = Self::CLIENTS.first + Self::CLIENTS.lines;

    const fn then(self, lines: u32) -> Self {
        Self { first: self.first + self.lines, lines }
    }

    pub const fn capacity(self) -> u32 {
        self.lines * WAYS as u32
    }

    #[inline(always)]
    pub(super) fn line(self, lines: &impl Lines, hash: u64) -> Option<&FlowLine> {
        lines.line(self.first + position(hash, self.lines))
    }

    pub(super) fn remove_all(self, lines: &impl Lines, kinds: &[Kind]) {
        let lines = (self.first..self.first + self.lines).filter_map(|index| lines.line(index));
        for word in lines.flat_map(|line| &line.0) {
            let seen = word.get();
            if kinds.contains(&Entry(seen).kind()) {
                word.replace(seen, 0);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kind(u64);

impl Kind {
    /// The host's own UDP or ping.
    pub const DATAGRAMS: Self = Self(1);
    /// The host has sent a SYN.
    pub const OPENING: Self = Self(2);
    /// It has sent a FIN. The other side may go on sending.
    pub const CLOSING: Self = Self(3);
    /// A client's datagram was let through.
    pub const ARRIVED: Self = Self(4);
    pub const ANSWERED: Self = Self(5);
    /// A socket that has answered a client.
    pub const SERVER: Self = Self(6);
    /// The host has sent a SYN-ACK.
    pub const HALF_OPEN: Self = Self(7);
    pub const OPEN: Self = Self(8);
    /// Like `DATAGRAMS`, but sent by an interface that has no filter, and not answered through one.
    /// These may as well be answers to a flood.
    pub const UNFILTERED: Self = Self(9);

    /// How long an entry lasts after its last use. Zero for an empty one.
    #[inline(always)]
    pub fn life(self) -> u32 {
        element(&LIVES_AND_HASTES, self.0).0
    }

    /// In a full line, an entry that has been idle for `t` is as stale as an open connection that has
    /// been idle for `t << haste`. So a SYN flood displaces none that was used in the last four hours.
    #[inline(always)]
    fn haste(self) -> u32 {
        element(&LIVES_AND_HASTES, self.0).1 & 31
    }

    /// Whether its check is something else than more of the fingerprint.
    #[inline(always)]
    fn has_own_check(self) -> bool {
        (1 << Self::ARRIVED.0 | 1 << Self::HALF_OPEN.0) >> self.0 & 1 != 0
    }
}

/// By kind.
static LIVES_AND_HASTES: [(u32, u32); 16] = {
    let mut table = [(0, 0); 16];
    table[Kind::DATAGRAMS.0 as usize] = (2 * MINUTE, 7);
    table[Kind::OPENING.0 as usize] = (2 * MINUTE, 7);
    table[Kind::CLOSING.0 as usize] = (10 * MINUTE, 7);
    table[Kind::ARRIVED.0 as usize] = (3 * MINUTE, 7);
    table[Kind::ANSWERED.0 as usize] = (3 * MINUTE, 7);
    table[Kind::SERVER.0 as usize] = (60 * MINUTE, 3);
    table[Kind::HALF_OPEN.0 as usize] = (MINUTE, 16);
    // As conntrack's. Many connections are idle for hours, with no keepalive.
    table[Kind::OPEN.0 as usize] = (5 * 24 * 60 * MINUTE, 0);
    table[Kind::UNFILTERED.0 as usize] = (2 * MINUTE, 20);
    table
};

/// From the top: a fingerprint (24 bits), a check (12), the kind (4) and the time of its last use (24).
/// The check is more of the fingerprint, except that a half-open connection has one of the expected
/// ACK, and a client that was not answered yet has one of its port.
#[derive(Clone, Copy)]
pub(super) struct Entry(u64);

impl Entry {
    const NONE: Self = Self(0);
    const TIME: u64 = (1 << 24) - 1;

    #[inline(always)]
    pub fn new(hash: u64, check: u64, kind: Kind, now: FlowTime) -> Self {
        Self(hash << 40 | (check & 0xfff) << 28 | kind.0 << 24 | u64::from(now.0) & Self::TIME)
    }

    /// The usual check of the entry for `hash`.
    #[inline(always)]
    pub fn check_of(hash: u64) -> u64 {
        hash >> 24 & 0xfff
    }

    #[inline(always)]
    pub fn check(self) -> u64 {
        self.0 >> 28 & 0xfff
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        Kind(self.0 >> 24 & 0xf)
    }

    /// In quarters of a second, plus one, since another CPU may have read a later time.
    #[inline(always)]
    pub fn age(self, now: FlowTime) -> u32 {
        (u64::from(now.0).wrapping_add(1).wrapping_sub(self.0) & Self::TIME) as u32
    }

    #[inline(always)]
    pub fn is_live(self, now: FlowTime) -> bool {
        self.age(now) < self.kind().life()
    }

    #[inline(always)]
    fn staleness(self, now: FlowTime) -> u64 {
        if self.is_live(now) { u64::from(self.age(now)) << self.kind().haste() } else { u64::MAX }
    }

    #[inline(always)]
    fn has_fingerprint(self, hash: u64) -> bool {
        (self.0 ^ hash << 40) >> 40 == 0
    }
}

/// The entry for one hash, which may be absent.
#[derive(Clone, Copy)]
pub(super) struct Found<'a> {
    line: &'a FlowLine,
    hash: u64,
    way: u64,
    /// Empty if there is none.
    pub entry: Entry,
}

impl FlowLine {
    #[inline(always)]
    pub(super) fn find(&self, hash: u64, now: FlowTime) -> Found<'_> {
        let way = way_of(self, hash);
        let entry = Entry(element(&self.0, way).get());
        let is_same = entry.check() == Entry::check_of(hash) || entry.kind().has_own_check();
        let is_found = entry.has_fingerprint(hash) && is_same && entry.is_live(now);
        Found { line: self, hash, way, entry: if is_found { entry } else { Entry::NONE } }
    }
}

/// The way with this fingerprint, or else any. A line has no fingerprint twice, so two flows in
/// 2^24 of those that share a line replace each other. It has no branch to mispredict.
#[inline(always)]
fn way_of(line: &FlowLine, hash: u64) -> u64 {
    let is_match =
        |way: usize| opaque((line.0[way].get() ^ hash << 40) >> 40).wrapping_sub(1) >> 63;
    (1..WAYS).fold(0, |found, way| found | (is_match(way) * way as u64))
}

/// A BPF global function, so that the verifier follows its loop only once.
#[cfg_attr(target_arch = "bpf", unsafe(no_mangle))]
#[inline(never)]
pub extern "C" fn put_flow(line: &FlowLine, entry: u64, now: u32) -> u32 {
    let (Some(line), now) = (crate::opaque::checked(line), FlowTime(now)) else { return 0 };
    // If another CPU takes the same way, the next stalest will do.
    for _ in 0..2 {
        let way = opaque(stalest_way(line, entry >> 40, now.0).into());
        let word = element(&line.0, way);
        let seen = word.get();
        let is_just_taken = Entry(seen).age(now) <= 1 && !Entry(seen).has_fingerprint(entry >> 40);
        if !is_just_taken && word.replace(seen, entry) {
            return 1;
        }
    }
    element(&line.0, stalest_way(line, entry >> 40, now.0)).set(entry);
    1
}

/// Or the one that has this fingerprint.
#[cfg_attr(target_arch = "bpf", unsafe(no_mangle))]
#[inline(never)]
pub extern "C" fn stalest_way(line: &FlowLine, hash: u64, now: u32) -> u32 {
    let Some(line) = crate::opaque::checked(line) else { return 0 };
    let (mut stalest, mut most) = (0, 0);
    for way in 0..opaque(WAYS as u64).min(WAYS as u64) {
        let entry = Entry(element(&line.0, way).get());
        if entry.has_fingerprint(hash) {
            return way as u32;
        }
        let staleness = entry.staleness(FlowTime(now));
        if staleness > most {
            (stalest, most) = (way as u32, staleness);
        }
    }
    stalest
}

impl Found<'_> {
    #[inline(always)]
    pub fn exists(self) -> bool {
        self.entry.0 != 0
    }

    #[inline(always)]
    pub fn is(self, kind: Kind) -> bool {
        self.entry.kind() == kind
    }

    /// Adds the entry or renews it, and tells whether that changed anything. So a busy flow writes
    /// four times a second.
    #[inline(always)]
    pub fn set(self, kind: Kind, now: FlowTime) -> bool {
        self.set_with(Entry::check_of(self.hash), kind, now)
    }

    #[inline(always)]
    pub fn set_with(self, check: u64, kind: Kind, now: FlowTime) -> bool {
        let new = Entry::new(self.hash, check, kind, now).0;
        if !self.exists() {
            put_flow(self.line, new, now.0);
        } else if new != self.entry.0 {
            element(&self.line.0, self.way).replace(self.entry.0, new);
        }
        new != self.entry.0
    }

    #[inline(always)]
    pub fn remove(self) {
        if self.exists() {
            element(&self.line.0, self.way).replace(self.entry.0, 0);
        }
    }

    /// Whether the line has had to evict, as far as it shows.
    #[inline(always)]
    pub fn is_in_full_line(self, now: FlowTime) -> bool {
        Entry(element(&self.line.0, stalest_way(self.line, self.hash, now.0)).get()).is_live(now)
    }
}
