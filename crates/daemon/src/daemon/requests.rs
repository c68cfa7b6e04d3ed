//! Answers the requests of the control socket, and logs who changed what.

use std::fmt::Display;

use anyhow::Result;
use ratelimit_api::control::{Answer, Request, answer};
use serde::Serialize;
use tracing::info;

use super::{Daemon, Handle, logging};
use crate::control::{Caller, Connection};

impl Handle {
    pub(super) async fn respond(self, request: Request, caller: Caller, mut client: Connection) {
        let answer = self.answer(request, caller, &mut client).await;
        client.finish(answer).await;
    }

    async fn answer(
        &self,
        request: Request,
        caller: Caller,
        client: &mut Connection,
    ) -> Result<Answer> {
        match request {
            Request::Status => answer(self.with(|daemon| daemon.status()).await?),
            Request::Stats => answer(self.with(Daemon::stats).await?),
            Request::Top { by, count } => answer(self.top(by, count).await?),
            Request::Overview(selection) => answer(self.overview(selection).await?),
            Request::List => answer(self.with(|daemon| daemon.in_force()).await?),
            Request::Explain(address) => answer(self.with(move |it| it.explain(address)).await?),
            Request::Capture(order) => answer(self.capture(order, caller, client).await?),
            Request::Reload(guard) => answer(self.reload(guard, caller.to_string()).await?),
            Request::Set(request) => self.change(caller, move |it| it.set(&request)).await,
            Request::Access(request, guard) => {
                self.change(caller, move |it| it.add(&request, guard)).await
            }
            Request::Unset(request, guard) => {
                self.change(caller, move |it| it.unset(&request, guard)).await
            }
            Request::Detach(names) => self.change(caller, move |it| it.detach(&names)).await,
            Request::FleetReport => answer(self.fleet_report().await?),
            Request::FleetSet(request) => logged(caller, self.fleet_set(request).await?),
            Request::FleetAccess(request, guard) => {
                logged(caller, self.fleet_add(request, guard).await?)
            }
            Request::FleetUnset(request, guard) => {
                logged(caller, self.fleet_unset(request, guard).await?)
            }
        }
    }

    async fn change<T: Display + Serialize + Send + 'static>(
        &self,
        caller: Caller,
        job: impl FnOnce(&mut Daemon) -> Result<T> + Send + 'static,
    ) -> Result<Answer> {
        logged(caller, self.with(job).await?)
    }
}

fn logged(caller: Caller, outcome: impl Display + Serialize) -> Result<Answer> {
    info!(by = caller.to_string(), "{}", logging::one_line(&outcome));
    answer(outcome)
}
