//! `set`, `allow`, `deny` and `unset` on this host.

use std::sync::Arc;

use anyhow::Result;
use itertools::izip;
use ratelimit_api::control::{SshGuard, wrong_usage};
use ratelimit_policy::{
    clock::{self, Moment},
    edit::{AccessOutcome, AccessRequest, SetOutcome, SetRequest, UnsetOutcome, UnsetRequest},
    model::{Access, Origin},
    resolve::Inputs,
    store::Changes,
};

use super::unset::{ban_scope, conclude};
use crate::{
    enforcer::{Change, Enforcer},
    state::Daemon,
};

pub fn set(daemon: &mut Daemon, request: &SetRequest) -> Result<SetOutcome> {
    let target = request.target().map_err(wrong_usage)?;
    let in_force = |enforcer: &Enforcer| enforcer.inputs().limits_of(&target, clock::now());
    let before = daemon.enforcer.has_overflow().then(|| in_force(&daemon.enforcer));
    let must_fit = Some((Origin::CommandLine, target.clone()));
    let change = Change { must_fit, must_store: true, ..Change::default() };
    let mut outcome = commit(&mut daemon.enforcer, change, |local, inputs, now| {
        local.set(request, inputs.config, inputs.fleet, now)
    })?;
    // The edit took all stored limits to be in force, also those that are left out.
    if let Some(before) = before {
        for (rule, old, new) in izip!(&mut outcome.rules, before, in_force(&daemon.enforcer)) {
            (rule.old, rule.new) = (old, new);
        }
    }
    outcome.notes.extend(why_nothing_is_dropped(daemon));
    Ok(outcome)
}

/// `allow` or `deny`. An `allow` can end a lock-out, so it works even if it cannot be stored.
pub fn add(daemon: &mut Daemon, request: &AccessRequest, guard: SshGuard) -> Result<AccessOutcome> {
    let denies = request.access == Access::Deny;
    let change = Change { guard, must_store: denies, ..Change::default() };
    let mut outcome = commit(&mut daemon.enforcer, change, |local, inputs, now| {
        local.add(request, inputs.config, now)
    })?;
    outcome.notes.extend(daemon.enforcer.storage.deferred());
    outcome.notes.extend(why_nothing_is_dropped(daemon).filter(|_| denies));
    Ok(outcome)
}

/// Like `allow`, it works even if it cannot be stored.
pub fn unset(daemon: &mut Daemon, request: &UnsetRequest, guard: SshGuard) -> Result<UnsetOutcome> {
    let enforcer = &mut daemon.enforcer;
    let mut outcome =
        commit(enforcer, Change { guard, ..Change::default() }, |local, inputs, now| {
            local.unset(request, inputs.config, now)
        })?;
    outcome.notes.extend(enforcer.storage.deferred());
    let lifted = match ban_scope(request) {
        Some(scope) => {
            enforcer.filter.bans().lift_all(|banned| scope.overlaps((*banned).into()))?
        }
        None => Vec::new(),
    };
    conclude(request, outcome, &Vec::from_iter(lifted.iter().map(|ban| ban.source.into())))
}

/// Runs `edit` on a copy of the local changes, and commits the copy with the options of `change`.
fn commit<T>(
    enforcer: &mut Enforcer,
    change: Change,
    edit: impl FnOnce(&mut Changes, Inputs, Moment) -> Result<T>,
) -> Result<T> {
    let mut local = enforcer.local().clone();
    let outcome = edit(&mut local, enforcer.inputs(), clock::now()).map_err(wrong_usage)?;
    // A limit that is set again may be one that was left out.
    if local != *enforcer.local() || change.must_fit.is_some() {
        enforcer.commit(Change { local: Some(Arc::new(local)), ..change })?;
    } else {
        enforcer.store_deferred();
    }
    Ok(outcome)
}

fn why_nothing_is_dropped(daemon: &Daemon) -> Option<String> {
    if !daemon.enforcer.attachments.is_on_any() {
        let status = daemon.launch.instance.command("status");
        return Some(format!(
            "nothing is dropped yet: the filter is on no interface; see {status}"
        ));
    }
    daemon.enforcer.config().dry_run.then(|| "nothing is dropped yet: this is a dry run".to_owned())
}
