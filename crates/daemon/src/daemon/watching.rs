//! Serves the full-screen view. The last scan of the table is kept only while somebody looks.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use ratelimit_api::report::{Overview, Selection};
use ratelimit_dataplane::snapshot::Activity;
use ratelimit_policy::model::{Action, ListedRule};
use tokio::time::sleep;

use super::{Handle, handle::in_background};

/// For this long, further viewers and key presses cost no scan.
const FRESH: Duration = Duration::from_millis(450);
/// A rate over a longer time would not be that of now.
const KEPT: Duration = Duration::from_secs(3);

impl Handle {
    pub async fn overview(&self, selection: Selection) -> Result<Overview> {
        let activity = self.activity().await?;
        let sources = in_background(move || Ok(activity.heaviest(selection))).await?;
        self.with(move |daemon| {
            let listing = daemon.listing();
            let rules = listing.rules.iter().map(|rule| (rule.name.clone(), what_it_does(rule)));
            let (status, stats) = (daemon.status_with(&listing)?, daemon.stats()?);
            Ok(Overview { status, stats, rules: rules.collect(), selection, sources })
        })
        .await
    }

    async fn activity(&self) -> Result<Arc<Activity>> {
        let mut kept = self.scanning.lock().await;
        if let Some(activity) = kept.as_ref().filter(|it| it.taken.elapsed() < FRESH) {
            return Ok(activity.clone());
        }
        let (earlier, reader) = (kept.take(), self.with(|it| Ok(it.filter.reader())).await?);
        let scan = move || {
            let taken = Instant::now();
            Ok(Activity::new(reader.sources()?, taken, earlier.as_deref()))
        };
        let activity = Arc::new(in_background(scan).await?);
        tokio::spawn(self.clone().forget(activity.taken));
        Ok(kept.insert(activity).clone())
    }

    async fn forget(self, taken: Instant) {
        sleep(KEPT).await;
        self.scanning.lock().await.take_if(|activity| activity.taken == taken);
    }
}

fn what_it_does(rule: &ListedRule) -> String {
    let dry = if rule.dry_run { "dry run: " } else { "" };
    match (rule.action, &rule.network) {
        (Action::Limit, None) => format!("{dry}{}", rule.limits),
        (Action::Limit, Some((_, limit))) => format!("{dry}{}, network {limit}", rule.limits),
        (action, _) => format!("{dry}{action}"),
    }
}
