//! Answers the requests of the control socket, and logs who changed what.

mod capture;
mod fleet;
mod local;
pub mod reload;
mod top;
mod unset;

use std::fmt::Display;

use anyhow::Result;
use ratelimit_api::{
    control::{Answer, Request, answer},
    report::Detached,
};
use serde::Serialize;
use tracing::info;

use self::reload::Shrunk;
use crate::{
    control::{Caller, Connection},
    handle::Handle,
    logging, reports,
};

pub async fn respond(handle: Handle, request: Request, caller: Caller, mut client: Connection) {
    let answer = dispatch(&handle, request, caller, &mut client).await;
    client.finish(answer).await;
}

async fn dispatch(
    handle: &Handle,
    request: Request,
    caller: Caller,
    client: &mut Connection,
) -> Result<Answer> {
    match request {
        Request::Status => {
            answer(handle.with(|it| reports::status(it, &reports::listing(it))).await?)
        }
        Request::Stats => answer(handle.with(reports::stats).await?),
        Request::Top { by, count } => answer(top::totals(handle, by, count).await?),
        Request::Overview(selection) => answer(top::overview(handle, selection).await?),
        Request::List => answer(handle.with(|it| reports::policy(it)).await?),
        Request::Explain(address) => {
            answer(handle.with(move |it| reports::explain(it, address)).await?)
        }
        Request::Capture(order) => answer(capture::run(handle, order, caller, client).await?),
        Request::Reload(guard) => {
            answer(reload::run(handle, guard, Shrunk::Warn, caller.to_string()).await?)
        }
        Request::ReloadAcceptShrunk(guard) => {
            answer(reload::run(handle, guard, Shrunk::Accept, caller.to_string()).await?)
        }
        Request::Set(request) => {
            logged(caller, handle.with(move |it| local::set(it, &request)).await?)
        }
        Request::Access(request, guard) => {
            logged(caller, handle.with(move |it| local::add(it, &request, guard)).await?)
        }
        Request::Unset(request, guard) => {
            logged(caller, handle.with(move |it| local::unset(it, &request, guard)).await?)
        }
        Request::Detach(names) => {
            let detached = handle.with(move |it| it.enforcer.attachments.detach(&names)).await?;
            logged(caller, Detached { detached, daemon: true })
        }
        Request::FleetReport => answer(fleet::report(handle).await?),
        Request::FleetSet(request) => logged(caller, fleet::set(handle, request).await?),
        Request::FleetAccess(request, guard) => {
            logged(caller, fleet::add(handle, request, guard).await?)
        }
        Request::FleetUnset(request, guard) => {
            logged(caller, fleet::unset(handle, request, guard).await?)
        }
    }
}

fn logged(caller: Caller, outcome: impl Display + Serialize) -> Result<Answer> {
    info!(by = caller.to_string(), "{}", logging::one_line(&outcome));
    answer(outcome)
}
