//! The commands with `--fleet`. Each edits a copy of the fleet's latest entries, with the same code
//! as a local command, and sends the difference. If another host was quicker, it starts again.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ratelimit_api::{
    control::{SshGuard, wrong_usage},
    report::FleetReport,
};
use ratelimit_policy::{
    clock::{self, Moment},
    config::Config,
    edit::{AccessOutcome, AccessRequest, SetOutcome, SetRequest, UnsetOutcome, UnsetRequest},
    model::{Access, Origin},
    store::{Changes, Target},
    value::Source,
};

use super::unset::{ban_scope, conclude};
use crate::{
    enforcer::Change,
    fleet::{self, Remote},
    handle::{Handle, in_background},
    state::Daemon,
};

/// Shorter than the client's own timeout.
const TIMEOUT: Duration = Duration::from_secs(15);
const DONE: &str = "sent to the fleet";

/// A copy of the fleet's entries for one command to edit.
struct FleetEdit {
    changes: Changes,
    /// The sources with a shared ban.
    banned: Vec<Source>,
    lifted: Vec<Source>,
    config: Arc<Config>,
    now: Moment,
}

pub async fn report(handle: &Handle) -> Result<FleetReport> {
    let remote = handle.with(|it| it.fleet.report(&it.enforcer).and(require_fleet(it)));
    remote.await?.hosts().await
}

pub async fn set(handle: &Handle, request: SetRequest) -> Result<SetOutcome> {
    let target = request.target().map_err(wrong_usage)?;
    let set = move |it: &mut FleetEdit| {
        it.changes.set(&request, &it.config, &Changes::default(), it.now).map_err(wrong_usage)
    };
    let mut outcome = change_fleet(handle, SshGuard(None), Some(target.clone()), set).await?;
    let local = handle.with(move |daemon| {
        let local = daemon.enforcer.local().settings(clock::now()).filter(|it| *it.0 == target);
        Ok(Vec::from_iter(local.map(|it| format!("on this host, the local {} wins", it.1))))
    });
    outcome.notes.extend(local.await?.into_iter().chain([DONE.to_owned()]));
    Ok(outcome)
}

/// `allow` or `deny`.
pub async fn add(
    handle: &Handle,
    request: AccessRequest,
    guard: SshGuard,
) -> Result<AccessOutcome> {
    let add =
        move |it: &mut FleetEdit| it.changes.add(&request, &it.config, it.now).map_err(wrong_usage);
    let mut outcome = change_fleet(handle, guard, None, add).await?;
    if outcome.request.access == Access::Deny {
        let objection = handle.with(|daemon| Ok(daemon.fleet.objections(&daemon.enforcer))).await?;
        outcome.notes.extend(outcome.request.sources.iter().filter_map(|&source| {
            Some(format!("{source} is not denied on this host: {}", objection(source)?))
        }));
    }
    outcome.notes.push(DONE.to_owned());
    Ok(outcome)
}

pub async fn unset(
    handle: &Handle,
    request: UnsetRequest,
    guard: SshGuard,
) -> Result<UnsetOutcome> {
    let unset = move |it: &mut FleetEdit| {
        let outcome = it.changes.unset(&request, &it.config, it.now).map_err(wrong_usage)?;
        let scope = ban_scope(&request);
        let asked = |ban: &&Source| scope.iter().any(|it| it.overlaps((**ban).into()));
        it.lifted = it.banned.iter().filter(asked).copied().collect();
        conclude(&request, outcome, &it.lifted).context("in the fleet")
    };
    let mut outcome = change_fleet(handle, guard, None, unset).await?;
    outcome.notes.extend((!outcome.removed.is_empty()).then(|| DONE.to_owned()));
    Ok(outcome)
}

/// When this returns, the server has the change and it is in force here.
async fn change_fleet<T: Send + 'static>(
    handle: &Handle,
    guard: SshGuard,
    new_limit: Option<Target>,
    edit: impl Fn(&mut FleetEdit) -> Result<T> + Send + Sync + 'static,
) -> Result<T> {
    let (start, edit) = (Instant::now(), Arc::new(edit));
    let known = handle.with(|it| {
        Ok((require_fleet(it)?, it.enforcer.config().clone(), it.fleet.commanding.clone()))
    });
    let (remote, config, commanding) = known.await?;
    let _turn = commanding.lock().await;
    loop {
        ensure!(
            start.elapsed() < TIMEOUT,
            "nothing was changed: the fleet's server is too slow or too busy; try again"
        );
        let session = remote.session().await.context("nothing was changed")?;
        let (view, edit, config) = (session.view.clone(), edit.clone(), config.clone());
        let (outcome, edits, changes) = in_background(move || {
            let (changes, now) = (Changes::clone(&view.all), clock::now());
            let banned = view.banned(now).collect();
            let mut fleet = FleetEdit { changes, banned, lifted: Vec::new(), config, now };
            let outcome = edit(&mut fleet)?;
            let edits = fleet::edits(&view.all, &fleet.changes, &fleet.lifted, now);
            Ok((outcome, edits, fleet.changes))
        })
        .await?;
        if guard.0.is_some() || new_limit.is_some() {
            let must_fit = new_limit.clone().map(|target| (Origin::Fleet, target));
            let change =
                Change { fleet: Some(Arc::new(changes)), guard, must_fit, ..Change::default() };
            handle.with(move |daemon| daemon.enforcer.check(&change)).await?;
        }
        if edits.is_empty() || remote.write(session, &edits).await? {
            // The server has it, so it also arrives here if the link fails just now.
            _ = remote.session().await;
            handle.with(|it| it.fleet.follow(&mut it.enforcer)).await?;
            return Ok(outcome);
        }
    }
}

fn require_fleet(daemon: &Daemon) -> Result<Remote> {
    daemon.fleet.remote().cloned().context(
        "this host is in no fleet; add a [fleet] table with the server's url to the configuration, \
         and reload",
    )
}
