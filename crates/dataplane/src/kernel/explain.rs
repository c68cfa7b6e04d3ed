//! What the policy in force says about one address, read from the maps that the program reads.

use std::{net::IpAddr, sync::Arc};

use anyhow::Result;
use ipnet::IpNet;
use ratelimit_api::report::Tokens;
use ratelimit_common::{
    meter::{Algorithm, Bucket, Cells, FixedWindow, Meter, SlidingWindow, Unit},
    outcome::Reason,
    policy::{Action, EffectiveLimit, OverrideNode, RuleId},
    shared::Word,
    state::{Record, SourceKey, Tier},
};
use ratelimit_policy::{clock, model::Access};

use super::{
    bans::{Ban, Bans},
    mapped::Mapped,
    maps::Maps,
    publish::Publisher,
    scan::{Sent, network},
    sources::Reader,
    tables::ClassifiedSource,
};

#[derive(Clone, Debug)]
pub struct AddressView {
    /// What `allow` and `deny` come to, from any input.
    pub access: Option<Access>,
    /// The position of the first set in `Lists::allow` that holds the address.
    pub allowed_by: Option<usize>,
    pub denied_by: Option<usize>,
    pub ban: Option<Ban>,
    /// Drops as a denied or banned source.
    pub dropped_whole: u64,
    /// In order of decision.
    pub rules: Vec<RuleView>,
}

#[derive(Clone, Debug)]
pub struct RuleView {
    pub rule: String,
    /// Whether the rule's `from`, if it has one, holds the address.
    pub from_matches: bool,
    /// The addresses that share its bucket.
    pub source: IpNet,
    /// The network of the override that applies.
    pub overridden_by: Option<IpNet>,
    pub packets: Option<Tokens>,
    pub bytes: Option<Tokens>,
    pub passed: u64,
    pub dropped: u64,
    pub reason: Option<Reason>,
    pub on_probation: bool,
}

pub fn explain(maps: &Arc<Maps>, publisher: &Publisher, ip: IpAddr) -> Result<AddressView> {
    let (tables, names, bank, now) =
        (publisher.in_force()?, publisher.names(), maps.bank(), clock::now());
    let source = tables.classify(bank, ip)?;
    let ClassifiedSource { family, address, class } = source;
    let judged_as = address.to_ip(family);
    let words: &[u64] = &Mapped::new(&tables.entries)?;
    let unrecorded = Reader::new(maps.clone(), names.clone())
        .unrecorded(|key| [ip, judged_as].iter().any(|it| network(key).contains(it)))?;

    let mut rules = Vec::new();
    for (position, rule) in bank.rules.iter().enumerate() {
        let Some(name) = names.of(rule.id) else { continue };
        let phase = rule.phase(|end| end <= now);
        let mut limit = EffectiveLimit::of_rule(rule, phase, family, address);
        let mut overridden_by = None;
        if let at @ 1.. = OverrideNode::find(words, class.overrides, rule.index, now) {
            let covered = if class.overrides_are_translated != 0 { ip } else { judged_as };
            overridden_by =
                IpNet::new(covered, OverrideNode::prefix(words, at)).ok().map(|it| it.trunc());
            limit.override_with(words, at, (rule, phase), class.overrides_are_translated != 0);
        }
        let key = SourceKey::under(&limit, rule.id, (family, address), ip.into());
        let (id, meters) = (
            maps.record_id(&key),
            [limit.meters.packets, limit.meters.bytes].map(|id| bank.meter(id)),
        );
        let record = maps.records.get(&id)?;
        let mut sent = record.as_ref().map_or(Sent::NOTHING, Sent::from);
        sent.add(unrecorded.get(&key).copied().unwrap_or(Sent::NOTHING));

        let current = record
            .as_ref()
            .filter(|it| it.version.get() == Record::version_of(meters[0], meters[1]));
        let tokens = |unit: Unit, word: Option<&Word>| {
            let meter = meters[unit as usize];
            let cells =
                publisher.cells[unit as usize].as_ref().map(|cells| cells.get(&id)).transpose()?;
            let limits = rule.action == Action::LIMIT && meter.is_set();
            anyhow::Ok(limits.then(|| tokens_of(meter, word, cells.flatten())))
        };
        rules.push(RuleView {
            rule: name.to_string(),
            from_matches: class.from.contains(position),
            source: network(&key),
            overridden_by,
            packets: tokens(Unit::Packets, current.map(|it| &it.packets))?,
            bytes: tokens(Unit::Bytes, current.map(|it| &it.bytes))?,
            passed: sent.passed(),
            dropped: sent.dropped,
            reason: sent.last_drop.reason(),
            on_probation: record
                .is_some_and(|it| maps.sizes.table().tier(it.slot.get()) == Tier::Probation),
        });
    }

    let whole = unrecorded.iter().filter(|(key, _)| key.rule() == RuleId::NONE);
    let position = |number: u32| (number as usize).checked_sub(1);
    Ok(AddressView {
        access: source.access(),
        allowed_by: position(class.lists.allowed_by),
        denied_by: position(class.lists.denied_by),
        ban: Bans::new(maps, names).find(|banned| banned.contains(&judged_as))?.pop(),
        dropped_whole: whole.map(|(_, sent)| sent.dropped).sum(),
        rules,
    })
}

fn tokens_of(meter: &Meter, word: Option<&Word>, cells: Option<Cells>) -> Tokens {
    let now = clock::now();
    let left = match meter.algorithm {
        Algorithm::SLIDING_WINDOW => cells.map(|cells| SlidingWindow(meter).tokens(&cells, now)),
        Algorithm::FIXED_WINDOW => word.map(|word| FixedWindow(meter).tokens(word, now)),
        _ => word.map(|word| Bucket(meter).tokens(word, now)),
    };
    Tokens { left: left.unwrap_or(meter.burst()), of: meter.burst() }
}
