//! The interfaces that a daemon protects.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use ratelimit_api::{paths::Instance, report::InterfaceStatus};
use ratelimit_policy::{config::Config, value::Mode};
use tracing::info;

use super::{Pins, slot::Slot};
use crate::{host::Interfaces, kernel::Filter};

pub struct Attachments {
    instance: Instance,
    pins: Pins,
    mode: Mode,
    slots: BTreeMap<String, Slot>,
}

/// A new set of interfaces that is ready to be committed. Dropping it changes nothing.
pub struct Plan {
    names: Vec<String>,
    mode: Mode,
    added: Vec<(String, Slot)>,
}

impl Attachments {
    pub fn new(instance: &Instance) -> Self {
        let (instance, pins) = (instance.clone(), Pins::of(instance));
        Self { instance, pins, mode: Mode::default(), slots: BTreeMap::new() }
    }

    /// Prepares the interfaces of `config` that are new to this daemon.
    pub fn plan(&self, config: &Config, filter: &mut Filter) -> Result<Plan> {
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
            let slot = Slot::prepare(name, interface, inherited, config.mode, filter)?;
            added.push((name.clone(), slot));
        }
        Ok(Plan { names: config.interfaces.clone(), mode: config.mode, added })
    }

    /// Leaves the filter on the interfaces of the plan and on no others.
    pub fn commit(&mut self, plan: Plan, filter: &mut Filter) -> Result<()> {
        self.mode = plan.mode;
        let interfaces = Interfaces::read()?;
        let mut unwanted: Vec<_> = self.slots.keys().cloned().collect();
        for (name, link) in self.pins.links()? {
            let in_place = interfaces.find(&name).is_some_and(|it| link.mode_on(it).is_some());
            if !(in_place && plan.names.contains(&name)) {
                if link.is_alive() {
                    info!("detached from {name}, which is no longer to be protected");
                }
                self.pins.release(&name, &link)?;
                unwanted.push(name);
            }
        }
        for name in unwanted.iter().filter(|name| !plan.names.contains(name)) {
            self.slots.remove(name);
            filter.forget(name)?;
        }
        self.slots.values_mut().for_each(Slot::rearm);
        for (name, slot) in plan.added {
            slot.commit(&self.pins)?;
            self.slots.insert(name, slot);
        }
        self.follow(filter)
    }

    /// Attaches to the interfaces that have appeared, and lets go of those that are gone.
    pub fn follow(&mut self, filter: &mut Filter) -> Result<()> {
        let interfaces = Interfaces::read()?;
        for (name, slot) in &mut self.slots {
            slot.follow(interfaces.find(name), self.mode, filter, &self.pins);
        }
        Ok(())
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
        Ok(detached)
    }

    pub fn is_on_any(&self) -> bool {
        self.slots.values().any(Slot::is_linked)
    }

    pub fn status(&self) -> Result<Vec<InterfaceStatus>> {
        let interfaces = Interfaces::read()?;
        Ok(self.slots.iter().map(|(name, slot)| slot.status(interfaces.find(name))).collect())
    }
}
