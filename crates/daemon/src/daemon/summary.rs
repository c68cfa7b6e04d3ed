//! Logs what has just been put in force, and what may surprise in it.

use ratelimit_dataplane::host;
use ratelimit_policy::{clock, model::ListedRule};
use tracing::{info, warn};

use super::{Daemon, logging};

impl Daemon {
    pub(super) fn log_config(&self, notes: &[String]) {
        let listing = self.inputs().listing(clock::now());
        let Some((default, named)) = listing.rules.split_last() else { return };
        let dry = if self.config.dry_run { "; this is a dry run, which drops nothing" } else { "" };
        info!("default: {}; other rules: {}{dry}", default.limits, named.len());
        for list in &self.lists {
            let troubled = list.fallback.is_some() || list.not_copied.is_some();
            let line = logging::one_line(list);
            if troubled { warn!("{line}") } else { info!("{line}") }
        }
        notes.iter().chain(&listing.ignored).for_each(|note| warn!("{note}"));
        if !self.restricts(&listing) {
            let set = self.launch.instance.command("set --rate 1000");
            warn!("no limit is set, so all traffic passes; set one like this: {set}");
        }
        let limits = |rule: &&ListedRule| rule.drops() && rule.matches == default.matches;
        if let Some(ListedRule { name, .. }) = listing.rules.iter().find(limits)
            && host::forwards()
        {
            warn!(
                "this host forwards packets, and rule {name} matches everything, also the replies \
                 to its containers and to the hosts behind it; to spare them, limit only the \
                 served ports, with rules that name them"
            );
        }
    }

    /// They win over the very flags that the daemon was just given, which can surprise.
    pub(super) fn log_stored_changes(&self) {
        let (now, instance) = (clock::now(), &self.launch.instance);
        let count = self.local.settings(now).count() + self.local.entries(now).count();
        if count > 0 {
            info!(
                "changes from earlier commands are still in force ({count}); {} shows them, and {} \
                 forgets them",
                instance.command("list"),
                instance.command("unset --all")
            );
        }
    }
}
