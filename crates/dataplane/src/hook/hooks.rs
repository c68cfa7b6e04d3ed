//! The hooks of a daemon, which follow the interfaces that it protects.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use itertools::Itertools;
use ratelimit_api::paths::Instance;
use tracing::{info, warn};

use super::{
    Place,
    seed::{Seeder, Survey},
};
use crate::{
    host::{Interface, Interfaces},
    kernel::{Egress, Filter},
};

/// How long a server may take to answer a datagram that came in before the filter.
const LATE_ANSWERS: Duration = Duration::from_millis(500);
const CONSEQUENCE: &str = "replies to the host's requests are limited like other packets, and \
                           `established` does not match";

pub struct Hooks {
    instance: Instance,
    place: Place,
    /// `None` until it is first needed. The error is why the kernel refused it.
    egress: Option<Result<Egress, String>>,
    /// The interfaces that run this daemon's program, and not an earlier one's.
    current: BTreeSet<u32>,
    failures: Vec<String>,
    /// What [`Self::prepare`] found, for the next [`Self::follow`].
    served_ports: Option<BTreeSet<u16>>,
    seeder: Seeder,
    ready_at: Option<Instant>,
}

impl Hooks {
    pub fn new(instance: &Instance) -> Self {
        Self {
            instance: instance.clone(),
            place: Place::of(instance),
            egress: None,
            current: BTreeSet::new(),
            failures: Vec::new(),
            served_ports: None,
            seeder: Seeder::default(),
            ready_at: None,
        }
    }

    /// Call before the interfaces `names` get a policy, so that it spares older flows at once.
    pub fn prepare(&mut self, interfaces: &Interfaces, names: &[String], filter: &Filter) {
        self.egress.take_if(|it| it.is_err());
        let loaded = || filter.load_egress().map_err(|cause| first_line(&cause));
        let Ok(egress) = self.egress.get_or_insert_with(loaded) else { return };
        let protected = interfaces.filtered_by(names);
        let is_new = egress.protected().is_ok_and(|known| !protected.is_subset(&known));
        // `follow` reports a failure when it tries again.
        let survey = is_new.then(|| Survey::new(egress, interfaces, protected).ok());
        self.served_ports = survey.flatten().map(|it| it.glance());
    }

    /// `names` are the interfaces that the filter is on. It works without the hook, so a failure
    /// is only a warning.
    pub fn follow(&mut self, interfaces: &Interfaces, names: &[String]) {
        let before = std::mem::take(&mut self.failures);
        if let Err(cause) = self.catch_up(interfaces, names) {
            self.failures.push(format!("{cause:#}"));
        }
        self.failures.iter().filter(|it| !before.contains(it)).for_each(|it| warn!("{it}"));
    }

    fn catch_up(&mut self, interfaces: &Interfaces, names: &[String]) -> Result<()> {
        let served_ports = self.served_ports.take();
        let is_wanted = |it: &&Interface| {
            let is_way_out = !it.is_loopback() && !it.addresses.is_empty();
            names.iter().any(|name| is_way_out || it.is_called(name))
        };
        let wanted: Vec<_> = interfaces.iter().filter(is_wanted).collect();
        let removed = self.place.remove_all_but(|index| wanted.iter().any(|it| it.index == index));
        let egress = match &mut self.egress {
            Some(Ok(egress)) => egress,
            Some(Err(cause)) if !names.is_empty() => {
                self.failures.push(format!("no egress hook, so {CONSEQUENCE}: {cause}"));
                return removed;
            }
            _ => return removed,
        };
        let (hooked, protected) = (self.place.hooked()?, interfaces.filtered_by(names));
        self.current.retain(|index| hooked.contains(index));

        // Only where the filter is new have clients left no marks. At other times this would take
        // the host's requests for answers, such as the first of a tunnel that has just come up.
        let known = egress.protected()?;
        let mut linked = names.iter().filter_map(|name| interfaces.find(name));
        let is_filter_new = linked.any(|it| !known.contains(&it.index));
        if is_filter_new {
            let survey = Survey::new(egress, interfaces, protected.clone())?;
            let (ports, flows) = (served_ports.unwrap_or_else(|| survey.glance()), egress.flows()?);
            ports.iter().for_each(|&port| flows.assume_answers(port, LATE_ANSWERS));
            self.ready_at = (!ports.is_empty()).then(|| Instant::now() + LATE_ANSWERS);
            // With a hook and no filter, each answer to a client has looked like a request.
            if !ports.is_empty() && protected.difference(&known).any(|it| hooked.contains(it)) {
                flows.forget_datagrams();
                survey.glance();
            }
        }
        let stored = egress.set_protected(&protected);

        let mut added = Vec::new();
        for interface @ Interface { name, index, .. } in wanted {
            if self.current.contains(index) {
                continue;
            }
            match self.place.attach(egress.classifier()?, interface) {
                Ok(()) => {
                    self.current.insert(*index);
                    added.extend((!hooked.contains(index)).then_some(name));
                }
                Err(cause) => {
                    let failure = format!("no egress hook on {name}, so there {CONSEQUENCE}");
                    self.failures.push(format!("{failure}: {cause:#}"));
                }
            }
        }
        if !added.is_empty() {
            info!("watching what the host sends on {}", added.iter().join(", "));
        }
        if is_filter_new || !added.is_empty() {
            let mut survey = Survey::new(egress, interfaces, protected)?;
            survey.corrects_hook = is_filter_new;
            self.seeder.start(survey);
        }
        removed.and(stored)
    }

    /// Until then, a datagram from a port that may have clients opens no flow.
    pub fn ready_at(&self) -> Option<Instant> {
        self.ready_at
    }

    pub fn warnings(&self, interfaces: &Interfaces) -> Result<Vec<String>> {
        let hooked = self.place.hooked()?;
        let is_lost =
            |it: &&Interface| self.current.contains(&it.index) && !hooked.contains(&it.index);
        let lost = interfaces.iter().filter(is_lost).map(|Interface { name, .. }| {
            let reload = self.instance.command("reload");
            format!("{name} has lost the egress hook, so there {CONSEQUENCE}; {reload} restores it")
        });
        Ok(self.failures.iter().cloned().chain(lost).collect())
    }
}

/// The verifier's log can have thousands of lines.
fn first_line(error: &anyhow::Error) -> String {
    format!("{error:#}").lines().next().unwrap_or_default().to_owned()
}
