//! The commands that change what is enforced. Each is on the disk and in force when it returns.

use anyhow::{Result, bail};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use ratelimit_api::{
    control::{Guard, wrong_usage},
    report::Detached,
};
use ratelimit_policy::{
    clock,
    clock::Moment,
    edit::{AccessOutcome, AccessRequest, SetOutcome, SetRequest, UnsetOutcome, UnsetRequest},
    model::Access,
    resolve::Inputs,
    store::Changes,
    value::Source,
};

use super::{Daemon, ssh_guard};

impl Daemon {
    pub fn set(&mut self, request: &SetRequest) -> Result<SetOutcome> {
        let mut outcome = self.change(Guard(None), |local, it, now| {
            local.set(request, &it.config, it.inputs().fleet, now)
        })?;
        outcome.notes.extend(self.why_nothing_is_dropped());
        Ok(outcome)
    }

    /// `allow` or `deny`.
    pub fn add(&mut self, request: &AccessRequest, guard: Guard) -> Result<AccessOutcome> {
        let mut outcome =
            self.change(guard, |local, it, now| local.add(request, &it.config, now))?;
        outcome
            .notes
            .extend(self.why_nothing_is_dropped().filter(|_| request.access == Access::Deny));
        Ok(outcome)
    }

    pub fn unset(&mut self, request: &UnsetRequest, guard: Guard) -> Result<UnsetOutcome> {
        let outcome = self.change(guard, |local, it, now| local.unset(request, &it.config, now))?;
        let lifted = self.lift_bans(request)?;
        conclude_unset(request, outcome, &lifted)
    }

    pub fn detach(&mut self, names: &[String]) -> Result<Detached> {
        Ok(Detached { detached: self.attachments.detach(names)?, daemon: true })
    }

    fn why_nothing_is_dropped(&self) -> Option<String> {
        if !self.attachments.is_on_any() {
            let status = self.launch.instance.command("status");
            return Some(format!(
                "nothing is dropped yet: the filter is on no interface; see {status}"
            ));
        }
        self.config.dry_run.then(|| "nothing is dropped yet: this is a dry run".to_owned())
    }

    fn change<T>(
        &mut self,
        guard: Guard,
        edit: impl FnOnce(&mut Changes, &Self, Moment) -> Result<T>,
    ) -> Result<T> {
        let (mut local, now) = (self.local.clone(), clock::now());
        let outcome = edit(&mut local, self, now).map_err(wrong_usage)?;
        if local == self.local {
            return Ok(outcome);
        }
        let policy = Inputs { local: &local, ..self.inputs() }.policy(now);
        let prepared = self.filter.prepare(&policy, None)?;
        ssh_guard::check(guard, self, &prepared, &policy, None)?;
        self.store.save(&local)?;
        if let Err(cause) = self.filter.apply(prepared) {
            self.store.save(&self.local)?;
            return Err(cause);
        }
        self.local = local;
        Ok(outcome)
    }

    fn lift_bans(&mut self, request: &UnsetRequest) -> Result<Vec<IpNet>> {
        let networks = ban_scope(request);
        if networks.is_empty() {
            return Ok(Vec::new());
        }
        // One scan tells which of many networks are worth another.
        let bans = self.filter.bans()?;
        let mut lifted = Vec::new();
        for network in networks {
            if bans.iter().any(|ban| overlap(ban.source, network)) {
                lifted.extend(self.filter.lift_bans(network)?.into_iter().map(|ban| ban.source));
            }
        }
        Ok(lifted)
    }
}

/// Bans have no tag and hold in every rule, so a request that names either leaves them.
pub fn ban_scope(request: &UnsetRequest) -> Vec<IpNet> {
    match request {
        UnsetRequest::All => vec![Ipv4Net::default().into(), Ipv6Net::default().into()],
        UnsetRequest::Sources { sources, tag: None, rule: None } => {
            sources.iter().map(|source| source.net()).collect()
        }
        _ => Vec::new(),
    }
}

/// Adds the `lifted` bans to `outcome`, and fails if the request came to nothing.
pub fn conclude_unset(
    request: &UnsetRequest,
    mut outcome: UnsetOutcome,
    lifted: &[IpNet],
) -> Result<UnsetOutcome> {
    let was_banned = |source: Source| lifted.iter().any(|&ban| overlap(ban, source.net()));
    outcome.missing.retain(|missing| !missing.source.is_some_and(was_banned));
    outcome.removed.extend(lifted.iter().map(|&ban| format!("the ban of {}", Source::from(ban))));

    // A tool that takes back its own tag must not fail because the entry has run out.
    let may_find_nothing =
        matches!(request, UnsetRequest::All | UnsetRequest::Sources { tag: Some(_), .. });
    if outcome.removed.is_empty() && !may_find_nothing {
        bail!("{outcome}");
    }
    Ok(outcome)
}

pub fn overlap(one: IpNet, other: IpNet) -> bool {
    one.contains(&other) || other.contains(&one)
}
