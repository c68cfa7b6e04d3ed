//! Logs a summary of a new configuration, and warns about likely mistakes.

use ratelimit_policy::clock;
use tracing::{info, warn};

use crate::{logging, reports, state::Daemon};

pub fn log_config(daemon: &Daemon, notes: &[String]) {
    let listing = daemon.enforcer.listing();
    let Some((default, named)) = listing.rules.split_last() else { return };
    let dry = if daemon.enforcer.config().dry_run {
        "; this is a dry run, which drops nothing"
    } else {
        ""
    };
    info!("default: {}; other rules: {}{dry}", default.limits, named.len());
    let config = daemon.enforcer.config();
    for note in listing.rules.iter().filter_map(|it| config.tcp_note(&it.name, &it.limits)) {
        info!("{note}");
    }
    for list in &daemon.lists {
        let troubled = list.warnings().next().is_some();
        let line = logging::one_line(list);
        if troubled { warn!("{line}") } else { info!("{line}") }
    }
    notes
        .iter()
        .cloned()
        .chain(reports::not_in_force(&listing.ignored))
        .for_each(|note| warn!("{note}"));
    if !reports::restricts(daemon, &listing) {
        let set = daemon.launch.instance.command("set --rate 1000");
        warn!("no limit is set, so all traffic passes; set one like this: {set}");
    }
}

/// Stored changes win over flags that are the same as last time, which can be a surprise.
pub fn log_stored_changes(daemon: &Daemon) {
    let (now, instance) = (clock::now(), &daemon.launch.instance);
    let local = daemon.enforcer.local();
    let count = local.settings(now).count() + local.entries(now).count();
    daemon.enforcer.storage.deferred().iter().for_each(|warning| warn!("{warning}"));
    if count > 0 {
        info!(
            "changes from earlier commands are still in force ({count}); {} shows them, and {} \
                 forgets them",
            instance.command("list"),
            instance.command("unset --all")
        );
    }
}
