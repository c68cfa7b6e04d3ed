//! The one way to change the policy: resolve the inputs, compile, check, store, and switch.

mod overflow;
mod ssh_guard;
mod storage;

use std::sync::Arc;

use anyhow::{Error, Result};
use ratelimit_api::{control::SshGuard, paths::Instance};
use ratelimit_dataplane::{
    attach::Attachments,
    compile::NoRoom,
    kernel::{Filter, LoadedLists, PreparedPolicy},
};
use ratelimit_policy::{
    clock,
    config::Config,
    model::{HostFacts, Listing, Origin},
    resolve::Inputs,
    store::{Changes, Target},
};

use self::overflow::Overflow;
pub use self::storage::Storage;

/// Owns the filter and the inputs of its policy. The filter always enforces exactly those inputs.
pub struct Enforcer {
    pub filter: Filter,
    pub attachments: Attachments,
    pub storage: Storage,
    current: OwnedInputs,
}

#[derive(Clone)]
struct OwnedInputs {
    config: Arc<Config>,
    host: HostFacts,
    fleet: Arc<Changes>,
    local: Arc<Changes>,
    overflow: Option<Arc<Overflow>>,
}

/// The inputs to replace. One that is `None` stays as it is.
#[derive(Default)]
pub struct Change {
    pub config: Option<Arc<Config>>,
    pub lists: Option<Arc<LoadedLists>>,
    pub host: Option<HostFacts>,
    pub fleet: Option<Arc<Changes>>,
    pub local: Option<Arc<Changes>>,
    pub guard: SshGuard,
    /// The limit that is being set. If the filter has no room for it, the change is refused.
    /// Other changes leave out the limits that do not fit.
    pub must_fit: Option<(Origin, Target)>,
    /// Refuses the change if `local` cannot be written to the disk.
    pub must_store: bool,
}

/// What is left to report about a change that is in force.
pub struct Committed {
    /// The values set by commands that a new configuration has replaced.
    pub replaced: Vec<String>,
    /// Why the filter is not on exactly the interfaces of a new configuration.
    pub attach_failure: Option<Error>,
}

impl Enforcer {
    /// Opens the maps and reads the stored changes. Nothing new is enforced until the first
    /// commit, which must bring the configuration and the lists.
    pub fn open(instance: &Instance, config: Arc<Config>, host: HostFacts) -> Result<Self> {
        let filter = Filter::open(&instance.pins(), config.max_sources)?;
        let (storage, local) = Storage::open(&instance.changes());
        let current = OwnedInputs {
            config,
            host,
            fleet: Arc::default(),
            local: Arc::new(local),
            overflow: None,
        };
        Ok(Self { filter, attachments: Attachments::new(instance), storage, current })
    }

    /// After `Ok` the change applies to the next packet. After `Err` nothing has changed.
    pub fn commit(&mut self, change: Change) -> Result<Committed> {
        let (next, prepared, replaced) = self.prepare(&change)?;
        let plan =
            change.config.map(|it| self.attachments.plan(&it, &mut self.filter)).transpose()?;

        // Stored first, so that a crash cannot lose a change that was in force.
        let edited = !Arc::ptr_eq(&next.local, &self.current.local);
        match edited {
            true if change.must_store => self.storage.save(&next.local)?,
            true => self.storage.save_or_defer(&next.local),
            false => {}
        }
        if let Err(cause) = self.filter.apply(prepared) {
            if edited {
                self.storage.save_or_defer(&self.current.local);
            }
            return Err(cause);
        }
        self.current = next;

        let attached = plan.map(|plan| self.attachments.commit(plan, &mut self.filter));
        Ok(Committed { replaced, attach_failure: attached.and_then(Result::err) })
    }

    /// Fails if the filter or the SSH guard would refuse `change`. Changes nothing.
    pub fn check(&mut self, change: &Change) -> Result<()> {
        self.prepare(change).map(drop)
    }

    /// Tries again to store the changes that are only in memory, if there are any.
    pub fn store_deferred(&mut self) {
        if self.storage.deferred().is_some() {
            self.storage.save_or_defer(&self.current.local);
        }
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.current.config
    }

    pub fn host(&self) -> &HostFacts {
        &self.current.host
    }

    /// All that commands have set on this host, including the limits that did not fit.
    pub fn local(&self) -> &Changes {
        &self.current.local
    }

    /// What the policy in force was made from.
    pub fn inputs(&self) -> Inputs<'_> {
        self.current.inputs()
    }

    pub fn listing(&self) -> Listing {
        let mut listing = self.inputs().listing(clock::now());
        listing.ignored.extend(self.overflow());
        listing
    }

    /// Whether some limits may be stored but not in force.
    pub fn has_overflow(&self) -> bool {
        self.current.overflow.is_some()
    }

    /// Names each limit that is not in force because the filter has no room for it.
    pub fn overflow(&self) -> Vec<String> {
        let overflow = self.current.overflow.as_ref();
        overflow.map(|it| it.describe(self.current.all_inputs(), clock::now())).unwrap_or_default()
    }

    fn prepare(&mut self, change: &Change) -> Result<(OwnedInputs, PreparedPolicy, Vec<String>)> {
        let now = clock::now();
        let (mut next, replaced) = self.current.with(change);
        let mut compile = |state: &OwnedInputs| {
            self.filter.prepare(&state.inputs().policy(now), change.lists.clone())
        };
        let prepared = match compile(&next) {
            Err(cause) if change.must_fit.is_none() && cause.is::<NoRoom>() => {
                next.overflow = Some(Arc::new(Overflow::find(next.all_inputs(), now)?));
                compile(&next)?
            }
            result => result?,
        };
        if !next.config.dry_run {
            // A new configuration can end a dry run or add the interface that SSH comes in on.
            let before = change.config.is_none().then_some(&self.filter);
            ssh_guard::check(change.guard, before, &prepared)?;
        }
        Ok((next, prepared, replaced))
    }
}

impl OwnedInputs {
    /// These inputs with `change` applied, and the lines for [`Committed::replaced`].
    fn with(&self, change: &Change) -> (Self, Vec<String>) {
        let (mut next, mut replaced, now) = (self.clone(), Vec::new(), clock::now());
        next.host = change.host.clone().unwrap_or(next.host);
        next.fleet = change.fleet.clone().unwrap_or(next.fleet);
        next.local = change.local.clone().unwrap_or(next.local);
        if let Some(config) = &change.config {
            next.config = config.clone();
            let mut local = Changes::clone(&next.local);
            replaced = local.reconcile(config, now);
            if local != *next.local {
                next.local = Arc::new(local);
            }
        }
        // What is left out stays so until there may be more room. So a `set` displaces nothing.
        let same_limits = || {
            next.fleet.settings(now).eq(self.fleet.settings(now))
                && next.local.settings(now).eq(self.local.settings(now))
        };
        next.overflow = (self.overflow.as_ref())
            .filter(|_| change.must_fit.is_some() || change.config.is_none() && same_limits())
            .map(|it| Arc::new(it.carry_over(next.all_inputs(), change.must_fit.as_ref(), now)));
        (next, replaced)
    }

    fn all_inputs(&self) -> Inputs<'_> {
        Inputs { config: &self.config, fleet: &self.fleet, local: &self.local, host: &self.host }
    }

    /// Without the limits that did not fit.
    fn inputs(&self) -> Inputs<'_> {
        match &self.overflow {
            Some(it) => Inputs { fleet: &it.fleet, local: &it.local, ..self.all_inputs() },
            None => self.all_inputs(),
        }
    }
}
