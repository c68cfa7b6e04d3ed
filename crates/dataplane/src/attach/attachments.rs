//! The interfaces that a daemon protects.

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use ratelimit_api::{
    paths::Instance,
    report::{InterfaceState, InterfaceStatus},
};
use ratelimit_policy::{config::Config, value::Mode};
use tracing::{info, warn};

use super::{
    Pins,
    slot::{Prepared, Slot, Surroundings},
};
use crate::{hook::Hooks, host::Interfaces, kernel::Filter};

pub struct Attachments {
    instance: Instance,
    pins: Pins,
    mode: Mode,
    slots: BTreeMap<String, Slot>,
    hooks: Hooks,
}

/// A new set of interfaces that is ready to be committed. Dropping it changes nothing.
pub struct Plan {
    names: Vec<String>,
    mode: Mode,
    added: Vec<(String, Slot, Option<Prepared>)>,
}

impl Attachments {
    pub fn new(instance: &Instance) -> Self {
        let (instance, pins) = (instance.clone(), Pins::of(instance));
        let hooks = Hooks::new(&instance);
        Self { instance, pins, hooks, mode: Mode::default(), slots: BTreeMap::new() }
    }

    /// Prepares the interfaces of `config` that are new to this daemon.
    pub fn plan(&mut self, config: &Config, filter: &mut Filter) -> Result<Plan> {
        let interfaces = Interfaces::read()?;
        let mut pinned = self.pins.links()?;
        pinned.retain(|name, link| !self.slots.contains_key(name) && link.is_alive());
        for (name, link) in &pinned {
            ensure!(
                interfaces.iter().any(|interface| link.mode_on(interface).is_some()),
                "this instance already protects {name} in another network namespace; choose \
                 another with --instance, or run {} first",
                self.instance.command("detach")
            );
        }
        self.refuse_new_overlaps(&interfaces, &config.interfaces)?;
        let (pins, mode) = (&self.pins, config.mode);
        let around = Surroundings { interfaces: &interfaces, pins, mode, changing: false };
        let mut added = Vec::new();
        for name in config.interfaces.iter().filter(|&name| !self.slots.contains_key(name)) {
            let interface = interfaces.find(name);
            // A link may be pinned under another name of its interface.
            let inherited = interface.and_then(|interface| {
                pinned.extract_if(.., |_, link| link.mode_on(interface).is_some()).next()
            });
            if let Some((earlier, _)) = inherited.as_ref().filter(|(earlier, _)| earlier != name) {
                let detach = self.instance.command(&format!("detach {earlier}"));
                bail!("the filter is on {name} under the name {earlier}; run {detach} first");
            }
            let inherited = inherited.map(|(_, link)| link);
            let mut slot = Slot::new(name);
            let prepared = match interface {
                Some(it) if interfaces.overlap(it, &config.interfaces).protected.is_empty() => {
                    Some(slot.prepare(it, inherited, &around, filter)?)
                }
                Some(_) => None,
                None => {
                    warn!("{name} does not exist; it will be protected as soon as it does");
                    slot.preload(filter).map(|()| None)?
                }
            };
            added.push((name.clone(), slot, prepared));
        }
        self.hooks.prepare(&interfaces, &config.interfaces, filter);
        Ok(Plan { names: config.interfaces.clone(), mode: config.mode, added })
    }

    /// An overlap between interfaces that were named before must not block other changes.
    fn refuse_new_overlaps(&self, interfaces: &Interfaces, names: &[String]) -> Result<()> {
        for name in names {
            let Some(interface) = interfaces.find(name) else { continue };
            let overlap = interfaces.overlap(interface, names);
            let is_new = |name| !self.slots.contains_key(name);
            if let Some(refusal) = overlap.refusal(name)
                && (is_new(name) || overlap.protected.iter().any(is_new))
            {
                bail!(refusal);
            }
        }
        Ok(())
    }

    /// Leaves the filter on the interfaces of the plan and on no others. A step that fails does
    /// not keep the others from running; the first failure is returned.
    pub fn commit(&mut self, plan: Plan, filter: &mut Filter) -> Result<()> {
        self.mode = plan.mode;
        let mut result = self.release_all_but(&plan.names, filter);
        self.slots.retain(|name, _| plan.names.contains(name));
        self.slots.values_mut().for_each(Slot::rearm);
        for (name, mut slot, prepared) in plan.added {
            if let Some(prepared) = prepared {
                result = result.and(slot.commit(prepared, &self.pins));
            }
            self.slots.insert(name, slot);
        }
        // A slot whose commit failed is tried again here, and keeps the cause if it fails again.
        result.and(self.catch_up(false, filter))
    }

    /// Also releases the links that are no longer on the interface of their name.
    fn release_all_but(&self, names: &[String], filter: &mut Filter) -> Result<()> {
        let (interfaces, mut result) = (Interfaces::read()?, Ok(()));
        let mut known: Vec<_> = self.slots.keys().cloned().collect();
        for (name, link) in self.pins.links()? {
            let in_place = interfaces.find(&name).is_some_and(|it| link.mode_on(it).is_some());
            if !(in_place && names.contains(&name)) {
                if link.is_alive() {
                    info!("detached from {name}, which is no longer to be protected");
                }
                result = result.and(self.pins.release(&name, &link));
                known.push(name);
            }
        }
        let unwanted = known.iter().filter(|name| !names.contains(name));
        unwanted.map(|name| filter.forget(name)).fold(result, Result::and)
    }

    /// Attaches to the interfaces that have appeared, and lets go of those that are gone. Call it
    /// when an interface has changed, and at [`Self::next_switch`].
    pub fn follow(&mut self, filter: &mut Filter) -> Result<()> {
        self.catch_up(true, filter)
    }

    /// When the next interface is due to move from generic to native mode.
    pub fn next_switch(&self) -> Option<Instant> {
        self.slots.values().filter_map(Slot::next_switch).min()
    }

    fn catch_up(&mut self, changing: bool, filter: &mut Filter) -> Result<()> {
        let (mut interfaces, names) =
            (Interfaces::read()?, self.slots.keys().cloned().collect_vec());
        // The stacked interfaces let go first: the kernel allows no new program below another.
        let (mut others, mut freed) = (Vec::new(), false);
        for (name, slot) in &mut self.slots {
            let overlap = interfaces.find(name).map(|it| interfaces.overlap(it, &names));
            match overlap.filter(|overlap| !overlap.protected.is_empty()) {
                Some(overlap) => {
                    freed |= slot.is_linked();
                    slot.yield_to(overlap, &self.pins);
                }
                None => others.push(slot),
            }
        }
        if freed {
            interfaces = Interfaces::read()?;
        }
        let around =
            Surroundings { interfaces: &interfaces, pins: &self.pins, mode: self.mode, changing };
        others.into_iter().for_each(|slot| slot.follow(&around, filter));
        self.move_hooks(&interfaces);
        Ok(())
    }

    fn move_hooks(&mut self, interfaces: &Interfaces) {
        let linked = self.slots.iter().filter(|(_, slot)| slot.is_linked());
        self.hooks.follow(interfaces, &linked.map(|(name, _)| name.clone()).collect_vec());
    }

    /// From when on each request of the host is known for one, if that may be in the future.
    pub fn ready_at(&self) -> Option<Instant> {
        self.hooks.ready_at()
    }

    /// Where the egress hook is missing, and why.
    pub fn warnings(&self) -> Result<Vec<String>> {
        self.hooks.warnings(&Interfaces::read()?)
    }

    /// Takes the filter off `names`, or off all interfaces if there are none, until the next
    /// commit. Returns the ones that it came off.
    pub fn detach(&mut self, names: &[String]) -> Result<Vec<String>> {
        if let Some(unknown) = names.iter().find(|&name| !self.slots.contains_key(name)) {
            let known = self.slots.keys().cloned().collect::<Vec<_>>().join(", ");
            bail!("the filter is not on {unknown:?}; its interfaces are {known}");
        }
        let mut detached = Vec::new();
        for (name, slot) in &mut self.slots {
            if (names.is_empty() || names.contains(name)) && slot.detach(&self.pins)? {
                detached.push(name.clone());
            }
        }
        self.move_hooks(&Interfaces::read()?);
        Ok(detached)
    }

    pub fn is_on_any(&self) -> bool {
        self.slots.values().any(Slot::is_linked)
    }

    pub fn status(&self) -> Result<Vec<InterfaceStatus>> {
        let interfaces = Interfaces::read()?;
        Ok(self
            .slots
            .keys()
            .map(|name| self.status_of(name, &interfaces, self.slots.len()))
            .collect())
    }

    /// An interface that is protected through those below it is in the state of the worst of them.
    /// `depth` ends the descent if tunnels are bound to each other in a circle.
    fn status_of(&self, name: &str, interfaces: &Interfaces, depth: usize) -> InterfaceStatus {
        let slot = &self.slots[name];
        let lowers = slot.covered_by().filter(|lower| depth > 0 && self.slots.contains_key(*lower));
        let lowers = lowers.map(|lower| self.status_of(lower, interfaces, depth - 1));
        let Some(worst) = lowers.max_by_key(|it| it.state != InterfaceState::Attached) else {
            return slot.status(interfaces.find(name));
        };
        let through = |mode| format!("{mode} mode, through {}", slot.covered_by().join(", "));
        let detail = worst.mode.map(through).or(worst.detail);
        InterfaceStatus { name: name.to_owned(), detail, ..worst }
    }
}
