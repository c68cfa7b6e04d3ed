//! Rules, and sets of them.

use bytemuck::{Pod, Zeroable};

use crate::time::Moment;

/// Without `default`, which has this position.
pub const MAX_RULES: usize = 256;
pub const DEFAULT_RULE: u32 = MAX_RULES as u32;

/// Where a rule's counters and shared buckets are. It stays when the rule moves in the file.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RuleSlot(pub u16);

impl RuleSlot {
    /// For packets that no rule judged.
    pub const NONE: Self = Self(0);
    /// Takes over the counts of a slot that is given to another rule.
    pub const RETIRED: Self = Self(1);
    pub const FIRST_FREE: u16 = 2;
    /// Enough for a reload that replaces every rule.
    pub const COUNT: u16 = Self::FIRST_FREE + 2 * (MAX_RULES as u16 + 1);
}

/// A slot and how often it was reassigned, so that a new rule inherits no buckets. 20 bits.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RuleId(pub u32);

impl RuleId {
    pub const NONE: Self = Self(0);
    pub const BITS: u32 = 20;
    const SLOT_BITS: u32 = 10;

    /// The id of the rule that takes `slot` after this one.
    pub fn successor(self, slot: RuleSlot) -> Self {
        let turn = (self.0 >> Self::SLOT_BITS) + 1;
        Self((turn << Self::SLOT_BITS | u32::from(slot.0)) % (1 << Self::BITS))
    }

    #[inline(always)]
    pub fn slot(self) -> RuleSlot {
        RuleSlot((self.0 % (1 << Self::SLOT_BITS)) as u16)
    }
}

/// The rule in a slot. It is pinned, so that the next daemon finds each rule's state.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RuleName {
    /// UTF-8, padded with NULs.
    pub name: [u8; 64],
    pub id: RuleId,
    pub _padding: u32,
}

/// A position in the bank's meters. The first is never set.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct MeterId(pub u16);

impl MeterId {
    pub const NONE: Self = Self(0);
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Meters {
    pub packets: MeterId,
    pub bytes: MeterId,
    pub total: MeterId,
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Action(u8);

impl Action {
    pub const PASS: Self = Self(0);
    pub const LIMIT: Self = Self(1);
    pub const DROP: Self = Self(2);
}

/// A rule's own limits, and up to two from `set --for`: one of this host's and one of the fleet's.
pub const PHASES: usize = 3;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Rule {
    /// When each timed phase ends, soonest first. Zero where there is none.
    pub phase_ends: [Moment; PHASES - 1],
    pub ban_nanos: u64,
    /// After so many nanoseconds without a packet, every record of this rule is full.
    pub longest_refill_time: u64,
    pub id: RuleId,
    /// By phase. The last is permanent.
    pub meters: [Meters; PHASES],
    pub network: MeterId,
    pub new_sources: MeterId,
    /// A fixed window of drops; a source that uses it up is banned.
    pub strikes: MeterId,
    /// Its place in an override's meters. Rules with the same limits share one. `u16::MAX` if it
    /// does not limit.
    pub index: u16,
    /// Prefix lengths, by family.
    pub per: [u8; 2],
    pub network_prefix: [u8; 2],
    pub action: Action,
    /// Whether the rule matches on ports or TCP flags.
    pub reads_ports: u8,
    /// Whether it matches on the protocol or on fragments.
    pub reads_protocol: u8,
    pub dry_run: u8,
    pub _padding: [u8; 2],
}

/// The limits that a rule has at some time.
#[derive(Clone, Copy)]
pub struct Phase {
    pub index: u32,
    pub meters: Meters,
    pub end: Moment,
}

impl Rule {
    /// Whether it limits the rate of new sources.
    #[inline(always)]
    pub fn has_budget(&self) -> bool {
        self.new_sources != MeterId::NONE
    }

    #[inline(always)]
    pub fn phase(&self, mut has_passed: impl FnMut(Moment) -> bool) -> Phase {
        let [first_end, second_end] = self.phase_ends;
        if first_end == Moment(0) || (has_passed(first_end) && has_passed(second_end)) {
            Phase { index: 2, meters: self.meters[2], end: Moment::NEVER }
        } else if has_passed(first_end) {
            Phase { index: 1, meters: self.meters[1], end: second_end }
        } else {
            Phase { index: 0, meters: self.meters[0], end: first_end }
        }
    }
}

/// Rules by position. `default` matches everything and has no bit.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RuleSet(pub [u64; MAX_RULES / 64]);

impl RuleSet {
    pub const ALL: Self = Self([u64::MAX; 4]);

    pub fn toggle(&mut self, position: usize) {
        self.0[position / 64] ^= 1 << (position % 64);
    }

    pub fn contains(&self, position: usize) -> bool {
        self.0.get(position / 64).is_none_or(|word| word >> (position % 64) & 1 != 0)
    }

    #[inline(always)]
    pub fn combine(&self, other: &Self, with: impl Fn(u64, u64) -> u64) -> Self {
        let (a, b) = (&self.0, &other.0);
        Self([with(a[0], b[0]), with(a[1], b[1]), with(a[2], b[2]), with(a[3], b[3])])
    }

    #[inline(always)]
    pub fn and(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a & b)
    }

    #[inline(always)]
    pub fn or(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a | b)
    }

    /// The position of the first rule, or else of `default`.
    #[inline(always)]
    pub fn first(&self) -> u32 {
        let (base, word) = match self.0 {
            [0, 0, 0, 0] => return DEFAULT_RULE,
            [0, 0, 0, word] => (192, word),
            [0, 0, word, _] => (128, word),
            [0, word, _, _] => (64, word),
            [word, ..] => (0, word),
        };
        base + word.trailing_zeros()
    }
}

impl FromIterator<usize> for RuleSet {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        let mut set = Self::default();
        for position in positions.into_iter().filter(|&position| position < MAX_RULES) {
            set.0[position / 64] |= 1 << (position % 64);
        }
        set
    }
}
