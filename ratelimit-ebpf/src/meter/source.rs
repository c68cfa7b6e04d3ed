//! A packet's visit to its source's record.

use core::intrinsics::{likely, unlikely};

use ratelimit_common::{
    meter::{Bucket, Unit, Wait},
    opaque::checked,
    outcome::{CounterId, Reason, Verdict},
    policy::{Bank, EffectiveLimit, MeterId, Meters, Rule},
    state::{
        CacheEntry, CachedVerdict, EntryIndex, Flags, Probe, Rank, Record, Retention, SourceKey,
        Tag,
    },
};

use super::{
    Judgement,
    account::{Account, Refusal},
    shared, strikes,
};
use crate::{
    admit,
    cache::{self, fill},
    classify::is_gateway,
    context::{Context, Level},
    parse::Charge,
    records::{self, Limit},
    report::log,
};

/// What the source's entry shows of its last packets.
#[derive(Clone, Copy, Default)]
struct History {
    was_refused: bool,
    /// The packets that this refusal has dropped. If any, the source sends faster than its rate.
    drops: u16,
    /// It expired so shortly before that the bucket cannot have filled since.
    is_recent: bool,
}

impl History {
    #[inline(always)]
    fn of(entry: &CacheEntry, tag: Tag) -> Self {
        let was_refused = entry.is_refusal();
        let is_recent = entry.ticks_left(tag) as i64 > -4;
        Self { was_refused, drops: if was_refused { entry.drops.get() } else { 0 }, is_recent }
    }
}

/// What is the same in each step of a visit.
#[derive(Clone, Copy)]
struct Visitor<'a> {
    account: Account<'a>,
    rule: &'a Rule,
    probe: &'a Probe,
    /// For the entry that the visit leaves.
    flags: Flags,
}

/// For [`visit`].
#[inline(always)]
pub fn set_limit(cx: &Context, rule: &Rule, effective: &EffectiveLimit) {
    let EffectiveLimit { meters: Meters { packets, bytes, total }, until, priority, .. } =
        *effective;
    let key = SourceKey::under(
        effective,
        rule.id,
        (cx.packet.family, cx.packet.source),
        cx.packet.sender,
    );
    cx.set_limit(
        Level::Source,
        Limit { until, bytes, total, priority, ..Limit::new(key, packets) },
    );
}

/// `flags` are for the entry that it leaves. A packet that passes here is still to be charged to the
/// shared limits that the result names.
#[inline(always)]
pub fn visit(cx: &Context, rule: &Rule, flags: Flags) -> Judgement {
    let limit = cx.limit(Level::Source);
    let Some(record) = admit::source(cx, rule, limit, || own_entry(cx).is_some()) else {
        return Judgement::new(cx.rule_counter(rule, Verdict::drop(Reason::NewSource)), flags);
    };
    let judgement = visit_record(cx, rule, record, bytemuck::cast::<_, u8>(flags).into());
    admit::note_visit(cx, rule, limit, record);
    bytemuck::cast(judgement)
}

/// The entry that counts for the source's record, if there is one.
#[inline(always)]
fn own_entry(cx: &Context) -> Option<&'static CacheEntry> {
    cache::entry_of(cx.probe(), &cx.limit(Level::Source).key)
        .filter(|entry| entry.flags.get().has(Flags::RECORD))
}

/// Returns a [`Judgement`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn visit_record(cx: &Context, rule: &Rule, record: &Record, flags: u32) -> u64 {
    let (Some(cx), Some(rule), Some(record)) = (checked(cx), checked(rule), checked(record)) else {
        return 0;
    };
    let Some(bank) = cx.bank() else { return 0 };
    let account = Account::new(cx, bank, cx.limit(Level::Source), record);
    bytemuck::cast(meter(account, (bank, rule), bytemuck::cast(flags as u8)))
}

#[inline(always)]
fn meter(account: Account, (bank, rule): (&Bank, &Rule), flags: Flags) -> Judgement {
    let (Account { cx, record, .. }, probe) = (account, account.cx.probe());
    if !account.restart_if_changed() {
        return Judgement::new(CounterId::passed(rule.id.slot()), flags);
    }
    let mut history = History::default();
    if let Some(entry) = own_entry(cx) {
        history = History::of(entry, probe.tag);
        if unlikely(entry.flags.get().has(Flags::STRIKES)) && history.drops != 0 {
            strikes::add_cached_strikes(cx, rule, record, entry, bytemuck::cast(probe.tag));
        }
        fill::flush_counters(entry, record);
        account.take_back(entry);
    }
    let (shared_limits, is_settled) = shared::flags(cx, rule, account.limit.total, record);
    let visitor = Visitor { account, rule, probe, flags };

    if account.may_lease()
        && !history.was_refused
        && is_settled
        && admit::is_busy(cx, record)
        && let Some(entry) = visitor.lease(shared_limits)
    {
        Judgement::by(entry)
    } else {
        visitor.charge(bank, shared_limits, history)
    }
}

/// Gives back the tokens of a packet that [`visit`] has passed without a lease, and that a shared
/// limit has then refused. `counter` is where the packet is counted in the end.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn refund_source(cx: &Context, counter: u32) -> u32 {
    let Some(cx) = checked(cx) else { return 0 };
    let (limit, counter) = (cx.limit(Level::Source), CounterId::from_bits(counter));
    let (Some(bank), Some(record)) = (cx.bank(), records::find(limit.id)) else { return 0 };
    // A window has read the precise clock, so this is the time at which it took them.
    let Charge { packets, bytes } = cx.packet.charge;
    Account::new(cx, bank, limit, record).refund(packets, bytes, cx.clock.now());
    record.passed.subtract(packets.into());
    record.dropped.add(1);
    record.last_drop.update(counter.verdict());
    1
}

impl Visitor<'_> {
    #[inline(always)]
    fn lease(self, shared_limits: Flags) -> Option<EntryIndex> {
        let index = fill::claim(self.account.cx, self.probe, &self.account.limit.key);
        let entry = cache::entry(index)?;
        let verdict = self
            .account
            .lease(CounterId::passed(self.rule.id.slot()), self.flags.with(shared_limits))?;
        entry.fill(self.probe.tag, verdict);
        Some(index)
    }

    /// Charges just this packet.
    #[inline(always)]
    fn charge(self, bank: &Bank, shared_limits: Flags, history: History) -> Judgement {
        let (cx, record) = (self.account.cx, self.account.record);
        let mut judgement = Judgement::new(CounterId::passed(self.rule.id.slot()), self.flags);
        let refusal = match self.account.take_packet() {
            Ok(()) => {
                if unlikely(
                    record.passed.add(cx.packet.charge.packets.into()) < Rank::CLIENT_PACKETS,
                ) {
                    self.note_if_spent();
                }
                judgement.flags = judgement.flags.with(shared_limits);
                if likely(history.drops == 0) || shared_limits != Flags::NONE {
                    None
                } else {
                    self.next_refusal()
                }
            }
            Err(refusal) => {
                judgement.counter = self.counter(refusal);
                self.count_drop(bank, judgement.counter);
                Some(refusal)
            }
        };
        if let Some(refusal) = refusal {
            let is_over_limit =
                if judgement.counter.is_drop() { history.was_refused } else { history.is_recent };
            self.cache(bank, refusal, is_over_limit, history);
        }
        judgement
    }

    /// The refusal that the next packet would get. Caching it now saves that packet's visit.
    #[inline(always)]
    fn next_refusal(self) -> Option<Refusal> {
        let Account { cx, packets, record, .. } = self.account;
        let wait = if packets.is_bucket() {
            Bucket(packets).wait(&record.packets, cx.clock.now())
        } else {
            0
        };
        (wait != 0).then_some(Refusal { unit: Unit::Packets, wait: Wait(wait) })
    }

    /// A source whose burst is one or two packets is an offender before it looks like a client.
    #[inline(always)]
    fn note_if_spent(self) {
        let Account { cx, packets, bytes, record, .. } = self.account;
        let passed = record.passed.get();
        if (packets.is_set() && passed >= packets.burst())
            || (bytes.is_set() && (passed + 1) * u64::from(cx.packet.len) > bytes.burst())
        {
            record.retain_as(Retention::SPENT_BURST);
        }
    }

    #[inline(always)]
    fn count_drop(self, bank: &Bank, counter: CounterId) {
        let Account { cx, limit, record, .. } = self.account;
        record.dropped.add(1);
        record.last_drop.update(counter.verdict());
        record.retain_as(Retention::SPENT_BURST);
        if unlikely(record.starts_being_limited(cx.clock.now())) {
            log::note_limited(cx, bank, &limit.key);
        }
        if self.may_be_banned(bank) {
            strikes::add_strike(cx, self.rule, record, &limit.key);
        }
    }

    #[inline(always)]
    fn cache(self, bank: &Bank, refusal: Refusal, is_over_limit: bool, history: History) {
        let Account { cx, record, .. } = self.account;
        let mut verdict =
            self.account.cached(refusal, self.counter(refusal), self.flags, is_over_limit);
        if self.may_be_banned(bank) {
            let most = if history.was_refused { strikes::after(history.drops) } else { 0 };
            verdict = strikes::restrict(
                cx,
                self.rule,
                record,
                CachedVerdict { packets: most, ..verdict },
            );
        }
        if let Some(entry) = cache::entry(fill::claim(cx, self.probe, &self.account.limit.key)) {
            entry.fill(self.probe.tag, verdict);
            // Most of its drops will not come here.
            record.starts_being_limited(cx.clock.now());
        }
    }

    #[inline(always)]
    fn may_be_banned(self, bank: &Bank) -> bool {
        unlikely(self.rule.strikes != MeterId::NONE) && !is_gateway(self.account.cx, bank)
    }

    #[inline(always)]
    fn counter(self, refusal: Refusal) -> CounterId {
        let reason = if refusal.unit == Unit::Packets { Reason::Rate } else { Reason::Bandwidth };
        self.account.cx.rule_counter(self.rule, Verdict::drop(reason))
    }
}
