//! Reads, imposes and lifts bans.

use anyhow::Result;
use ipnet::IpNet;
use ratelimit_common::{
    address::Family,
    policy::{Generation, RuleId},
    state::{BanRecord, SourceKey},
    time::SECOND,
};
use ratelimit_policy::clock::{self, Moment};

use super::{maps::Maps, rule_slots::RuleNames, scan::network};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ban {
    pub source: IpNet,
    /// `None` if the rule that made it is gone.
    pub rule: Option<String>,
    pub until: Moment,
    /// Made in a dry run.
    pub dry: bool,
}

impl Ban {
    pub(super) fn new(key: &SourceKey, ban: &BanRecord, names: &RuleNames) -> Self {
        let rule = names.of(ban.rule).map(ToString::to_string);
        Self { source: network(key), rule, until: ban.until, dry: ban.dry_run != 0 }
    }
}

pub struct Bans<'a> {
    maps: &'a Maps,
    names: RuleNames,
}

impl<'a> Bans<'a> {
    pub(super) fn new(maps: &'a Maps, names: RuleNames) -> Self {
        Self { maps, names }
    }

    pub fn all(&self) -> Result<Vec<Ban>> {
        self.find(|_| true)
    }

    /// In the order of their sources.
    pub fn find(&self, wanted: impl Fn(&IpNet) -> bool) -> Result<Vec<Ban>> {
        let (now, mut bans) = (clock::now(), Vec::new());
        let dry_run = self.maps.generation().has(Generation::DRY_RUN);
        if self.maps.state().bans.any(now) {
            self.maps.bans.scan(|key, ban| {
                if ban.applies(now, dry_run) && wanted(&network(key)) {
                    bans.push(Ban::new(key, ban, &self.names));
                }
                Ok(())
            })?;
        }
        bans.sort_by_key(|ban| ban.source);
        Ok(bans)
    }

    /// Lifts the bans of the networks that are `wanted`, in one scan, and returns them.
    pub fn lift_all(&self, wanted: impl Fn(&IpNet) -> bool) -> Result<Vec<Ban>> {
        let bans = self.find(wanted)?;
        bans.iter().try_for_each(|ban| self.lift(ban.source))?;
        Ok(bans)
    }

    /// Lifts the ban of exactly this network, if it has one.
    pub fn lift(&self, network: IpNet) -> Result<()> {
        if self.maps.bans.remove(&key(network))? {
            self.maps.control().invalidate(&key(network));
        }
        Ok(())
    }

    /// Bans a network on behalf of no rule.
    pub fn impose(&self, network: IpNet, until: Moment) -> Result<()> {
        let key = key(network);
        // Such as the host's own ban, when it comes back from the fleet.
        let suffices = |ban: BanRecord| ban.dry_run == 0 && until <= ban.until.plus(SECOND);
        if !self.maps.bans.get(&key)?.is_some_and(suffices) {
            self.maps.bans.replace(&key, &BanRecord { until, rule: RuleId::NONE, dry_run: 0 })?;
            self.maps.enforce_ban(&key, until);
        }
        Ok(())
    }
}

fn key(network: IpNet) -> SourceKey {
    let address = network.addr();
    SourceKey::new(RuleId::NONE, Family::of(address), address.into(), network.prefix_len())
}
