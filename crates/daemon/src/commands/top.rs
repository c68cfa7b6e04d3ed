//! `top`. The live view compares two scans of the table, so the last one is kept while it is open.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use ratelimit_api::report::{Overview, Ranking, Selection, Top};
use ratelimit_dataplane::snapshot::{self, Activity};
use ratelimit_policy::model::{Action, ListedRule};
use tokio::time::sleep;

use crate::{
    handle::{Handle, in_background},
    reports,
};

/// A scan this young is used again for other viewers and for key presses.
const FRESH: Duration = Duration::from_millis(450);
/// A scan older than this would not give current rates.
const KEPT: Duration = Duration::from_secs(3);

pub async fn totals(handle: &Handle, by: Ranking, count: usize) -> Result<Top> {
    let _turn = handle.scanning.lock().await;
    let (reader, geo) = handle.with(|it| Ok((it.enforcer.filter.reader(), it.geo.clone()))).await?;
    in_background(move || {
        let mut top = snapshot::top_of_scan(&reader.sources()?, by, count);
        top.0.iter_mut().for_each(|row| row.locate(&geo));
        Ok(top)
    })
    .await
}

pub async fn overview(handle: &Handle, selection: Selection) -> Result<Overview> {
    let activity = activity(handle).await?;
    let mut sources = in_background(move || Ok(activity.heaviest(selection))).await?;
    handle
        .with(move |daemon| {
            sources.iter_mut().for_each(|row| row.totals.locate(&daemon.geo));
            let listing = reports::listing(daemon);
            let rules = listing.rules.iter().map(|rule| (rule.name.clone(), what_it_does(rule)));
            let (status, stats) = (reports::status(daemon, &listing)?, reports::stats(daemon)?);
            Ok(Overview { status, stats, rules: rules.collect(), selection, sources })
        })
        .await
}

async fn activity(handle: &Handle) -> Result<Arc<Activity>> {
    let mut kept = handle.scanning.lock().await;
    if let Some(activity) = kept.as_ref().filter(|it| it.taken.elapsed() < FRESH) {
        return Ok(activity.clone());
    }
    let (earlier, reader) = (kept.take(), handle.with(|it| Ok(it.enforcer.filter.reader())).await?);
    let scan = move || {
        let taken = Instant::now();
        Ok(Activity::new(reader.sources()?, taken, earlier.as_deref()))
    };
    let activity = Arc::new(in_background(scan).await?);
    tokio::spawn(forget(handle.clone(), activity.taken));
    Ok(kept.insert(activity).clone())
}

async fn forget(handle: Handle, taken: Instant) {
    sleep(KEPT).await;
    handle.scanning.lock().await.take_if(|activity| activity.taken == taken);
}

fn what_it_does(rule: &ListedRule) -> String {
    let dry = if rule.dry_run { "dry run: " } else { "" };
    match (rule.action, &rule.network) {
        (Action::Limit, None) => format!("{dry}{}", rule.limits),
        (Action::Limit, Some((_, limit))) => format!("{dry}{}, network {limit}", rule.limits),
        (action, _) => format!("{dry}{action}"),
    }
}
