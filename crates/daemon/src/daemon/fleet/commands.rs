//! The commands with `--fleet`. A change is made to the fleet's latest entries, by the same code
//! as a local one, and the server takes the difference unless another host was quicker.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ratelimit_api::{
    control::{Guard, wrong_usage},
    report::FleetReport,
};
use ratelimit_policy::{
    clock,
    clock::Moment,
    config::Config,
    edit::{AccessOutcome, AccessRequest, SetOutcome, SetRequest, UnsetOutcome, UnsetRequest},
    model::Access,
    resolve::Inputs,
    store::Changes,
    value::Source,
};

use crate::{
    daemon::{
        Daemon, Handle,
        changes::{ban_scope, conclude_unset, overlap},
        handle::in_background,
        ssh_guard,
    },
    fleet,
    fleet::{Edit, Remote},
};

/// Less than a client waits for its answer.
const PATIENCE: Duration = Duration::from_secs(15);
const DONE: &str = "sent to the fleet";

/// What a command edits.
struct Draft {
    changes: Changes,
    /// The sources with a shared ban.
    banned: Vec<Source>,
    lifted: Vec<Source>,
    config: Arc<Config>,
    now: Moment,
}

impl Handle {
    pub async fn fleet_report(&self) -> Result<FleetReport> {
        let remote = self.with(|daemon| daemon.report_to_fleet().and(daemon.require_fleet()));
        remote.await?.hosts().await
    }

    pub async fn fleet_set(&self, request: SetRequest) -> Result<SetOutcome> {
        let target = request.target().map_err(wrong_usage)?;
        let set = move |it: &mut Draft| {
            it.changes.set(&request, &it.config, &Changes::default(), it.now).map_err(wrong_usage)
        };
        let mut outcome = self.change_fleet(Guard(None), set).await?;
        let local = self.with(move |daemon| {
            let local = daemon.local.settings(clock::now()).filter(|it| *it.0 == target);
            Ok(Vec::from_iter(local.map(|it| format!("on this host, the local {} wins", it.1))))
        });
        outcome.notes.extend(local.await?.into_iter().chain([DONE.to_owned()]));
        Ok(outcome)
    }

    /// `allow` or `deny`.
    pub async fn fleet_add(&self, request: AccessRequest, guard: Guard) -> Result<AccessOutcome> {
        let add =
            move |it: &mut Draft| it.changes.add(&request, &it.config, it.now).map_err(wrong_usage);
        let mut outcome = self.change_fleet(guard, add).await?;
        if outcome.request.access == Access::Deny {
            let objection = self.with(|daemon| Ok(daemon.objections())).await?;
            outcome.notes.extend(outcome.request.sources.iter().filter_map(|&source| {
                Some(format!("{source} is not denied on this host: {}", objection(source)?))
            }));
        }
        outcome.notes.push(DONE.to_owned());
        Ok(outcome)
    }

    pub async fn fleet_unset(&self, request: UnsetRequest, guard: Guard) -> Result<UnsetOutcome> {
        let unset = move |it: &mut Draft| {
            let outcome = it.changes.unset(&request, &it.config, it.now).map_err(wrong_usage)?;
            let scope = ban_scope(&request);
            let asked = |ban: &&Source| scope.iter().any(|network| overlap(ban.net(), *network));
            it.lifted = it.banned.iter().filter(asked).copied().collect();
            let lifted: Vec<_> = it.lifted.iter().map(|ban| ban.net()).collect();
            conclude_unset(&request, outcome, &lifted).context("in the fleet")
        };
        let mut outcome = self.change_fleet(guard, unset).await?;
        outcome.notes.extend((!outcome.removed.is_empty()).then(|| DONE.to_owned()));
        Ok(outcome)
    }

    /// When this returns, the server has the change and it is in force here.
    async fn change_fleet<T: Send + 'static>(
        &self,
        guard: Guard,
        edit: impl Fn(&mut Draft) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (start, edit) = (Instant::now(), Arc::new(edit));
        let known = self
            .with(|it| Ok((it.require_fleet()?, it.config.clone(), it.fleet.commanding.clone())));
        let (remote, config, commanding) = known.await?;
        let _turn = commanding.lock().await;
        loop {
            ensure!(
                start.elapsed() < PATIENCE,
                "nothing was changed: the fleet's server is too slow or too busy; try again"
            );
            let session = remote.session().await.context("nothing was changed")?;
            let (view, edit, config) = (session.view.clone(), edit.clone(), config.clone());
            let (outcome, edits, changes) = in_background(move || {
                let (changes, now) = (Changes::clone(&view.all), clock::now());
                let banned = view.banned(now).collect();
                let mut draft = Draft { changes, banned, lifted: Vec::new(), config, now };
                let outcome = edit(&mut draft)?;
                let edits = fleet::edits(&view.all, &draft.changes, &draft.lifted, now);
                Ok((outcome, edits, draft.changes))
            })
            .await?;
            // Only a limit can be too much to compile.
            if guard.0.is_some() || edits.iter().any(Edit::sets_limit) {
                self.with(move |daemon| daemon.try_out(&changes, guard)).await?;
            }
            if edits.is_empty() || remote.write(session, &edits).await? {
                // The server has it, so it also arrives here if the link fails just now.
                _ = remote.session().await;
                self.with(Daemon::follow_fleet).await?;
                return Ok(outcome);
            }
        }
    }
}

impl Daemon {
    fn require_fleet(&self) -> Result<Remote> {
        self.fleet.remote().cloned().context(
            "this host is in no fleet; add a [fleet] table with the server's url to the \
             configuration, and reload",
        )
    }

    fn try_out(&mut self, fleet: &Changes, guard: Guard) -> Result<()> {
        let policy = Inputs { fleet, ..self.inputs() }.policy(clock::now());
        let prepared = self.filter.prepare(&policy, None)?;
        ssh_guard::check(guard, self, &prepared, &policy, None)
    }
}
