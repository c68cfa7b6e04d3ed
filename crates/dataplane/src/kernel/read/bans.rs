//! The bans that the program has made.

use anyhow::Result;
use ipnet::IpNet;
use ratelimit_common::{
    address::Family,
    policy::{Generation, RuleId},
    state::{BanRecord, SourceKey},
    time::SECOND,
};
use ratelimit_policy::{clock, clock::Moment};

use super::network;
use crate::kernel::{Filter, rule_slots::RuleNames};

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

impl Filter {
    pub fn bans(&self) -> Result<Vec<Ban>> {
        Ok(self.bans_where(|_| true)?.into_iter().map(|(_, ban)| ban).collect())
    }

    /// Lifts the bans of the networks that are `wanted`, in one scan, and returns them.
    pub fn lift_bans(&mut self, wanted: impl Fn(&IpNet) -> bool) -> Result<Vec<Ban>> {
        let bans = self.bans_where(wanted)?;
        if bans.is_empty() {
            return Ok(Vec::new());
        }
        for (key, _) in &bans {
            self.maps.bans.remove(key)?;
        }
        self.republish(|flags| flags);
        Ok(bans.into_iter().map(|(_, ban)| ban).collect())
    }

    /// Bans and frees exactly these networks on behalf of no rule.
    pub fn change_bans(&mut self, impose: &[(IpNet, Moment)], lift: &[IpNet]) -> Result<()> {
        let key = |net: &IpNet| {
            SourceKey::new(
                RuleId::NONE,
                Family::of(net.addr()),
                net.addr().into(),
                net.prefix_len(),
            )
        };
        for network in lift {
            self.maps.bans.remove(&key(network))?;
        }
        for &(network, until) in impose {
            let key = key(&network);
            // Such as the host's own ban, when it comes back from the fleet.
            let suffices = |ban: BanRecord| ban.dry_run == 0 && until <= ban.until.plus(SECOND);
            if !self.maps.bans.get(&key)?.is_some_and(suffices) {
                self.maps.bans.remove(&key)?;
                self.maps
                    .bans
                    .insert(&key, &BanRecord { until, rule: RuleId::NONE, dry_run: 0 })?;
                self.state().bans.include(key.family(), key.prefix(), until);
            }
        }
        self.republish(|flags| flags);
        Ok(())
    }

    pub(super) fn bans_where(
        &self,
        wanted: impl Fn(&IpNet) -> bool,
    ) -> Result<Vec<(SourceKey, Ban)>> {
        let (now, names, mut bans) = (clock::now(), self.names(), Vec::new());
        let dry_run = self.control().generation.get().has(Generation::DRY_RUN);
        if self.state().bans.any(now) {
            self.maps.bans.scan(|key, ban| {
                if ban.applies(now, dry_run) && wanted(&network(key)) {
                    bans.push((*key, Ban::new(key, ban, &names)));
                }
                Ok(())
            })?;
        }
        bans.sort_by_key(|(_, ban)| ban.source);
        Ok(bans)
    }
}
