//! The pins that keep an instance's links, and so its filter, alive without a daemon.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use anyhow::{Context, Result};
use aya::programs::links::FdLink;
use ratelimit_api::{
    paths::{Instance, pin_name},
    report::{InterfaceState, InterfaceStatus},
};

use super::link::Link;
use crate::{
    absent::unless_absent,
    hook::Place,
    host::{Interface, Interfaces, doctor::Holder},
};

pub struct Pins {
    instance: Instance,
}

impl Pins {
    pub fn of(instance: &Instance) -> Self {
        Self { instance: instance.clone() }
    }

    pub fn holder(&self, interface: &Interface) -> Holder {
        if self.is_on(interface) { Holder::ThisInstance } else { Self::other_holder(interface) }
    }

    /// For an interface that is known not to have this instance's program.
    pub(super) fn other_holder(interface: &Interface) -> Holder {
        let folders = fs::read_dir(Instance::all_pins()).into_iter().flatten().flatten();
        let mut instances = folders.filter_map(|it| it.file_name().to_str()?.parse().ok());
        instances.find(|it| Self::of(it).is_on(interface)).map_or(Holder::Unknown, Holder::Other)
    }

    fn is_on(&self, interface: &Interface) -> bool {
        let links = self.links().unwrap_or_default();
        links.values().any(|link| link.mode_on(interface).is_some())
    }

    /// The interfaces that the filter is on, as far as the pins tell.
    pub fn status(&self) -> Result<Vec<InterfaceStatus>> {
        let interfaces = Interfaces::read()?;
        let alive = self.links()?.into_iter().filter(|(_, link)| link.is_alive());
        let statuses = alive.map(|(name, link)| InterfaceStatus {
            name,
            state: InterfaceState::Attached,
            mode: interfaces.iter().find_map(|interface| link.mode_on(interface)),
            detail: None,
        });
        Ok(statuses.collect())
    }

    /// Takes the filter off those of `names` that it is on, or off all interfaces if there are no
    /// names. Returns the ones that it came off.
    pub fn detach(&self, names: &[String]) -> Result<Vec<String>> {
        let mut detached = Vec::new();
        for (name, link) in self.links()? {
            if names.is_empty() || names.contains(&name) {
                detached.extend(link.is_alive().then(|| name.clone()));
                self.release(&name, &link)?;
            }
        }
        Ok(detached)
    }

    /// Removes the egress hooks, unless the filter is still on an interface. Returns whether it did.
    pub fn unhook_if_unused(&self) -> Result<bool> {
        if self.links()?.values().any(Link::is_alive) {
            return Ok(false);
        }
        Place::of(&self.instance).remove_all_but(|_| false).map(|()| true)
    }

    /// Frees the hooks, flows, buckets, bans and counters, unless an interface still uses them.
    pub fn remove_if_unused(&self) -> Result<()> {
        if !self.unhook_if_unused()? {
            return Ok(());
        }
        let folder = self.instance.pins();
        unless_absent(fs::remove_dir_all(&folder))
            .with_context(|| format!("cannot remove {}", folder.display()))?;
        Ok(())
    }

    /// The pinned links, by the name of their interface.
    pub(super) fn links(&self) -> Result<BTreeMap<String, Link>> {
        let folder = self.instance.links();
        let read = || -> io::Result<_> {
            let pins = unless_absent(fs::read_dir(&folder))?.into_iter().flatten();
            let mut links = BTreeMap::new();
            for pin in pins {
                let pin = pin?;
                let name = pin_name::interface(&pin.file_name().to_string_lossy());
                // The daemon may remove a pin at any moment.
                links.extend(unless_absent(Link::open(&pin.path()))?.map(|link| (name, link)));
            }
            Ok(links)
        };
        read().with_context(|| format!("cannot read {}; try `sudo`", folder.display()))
    }

    pub(super) fn keep(&self, name: &str, link: FdLink) -> Result<Link> {
        let path = self.path(name);
        let pin = || -> Result<Link> {
            fs::create_dir_all(self.instance.links())?;
            unless_absent(fs::remove_file(&path))?;
            link.pin(&path)?;
            Ok(Link::open(&path)?)
        };
        pin().with_context(|| format!("cannot pin {}", path.display()))
    }

    pub(super) fn release(&self, name: &str, link: &Link) -> Result<()> {
        link.detach()
            .and_then(|()| unless_absent(fs::remove_file(self.path(name))))
            .with_context(|| format!("cannot detach from {name}"))?;
        self.set_provisional(name, false)
    }

    /// Tells the next daemon whether the link's generic mode only stands in for native mode. The
    /// mark is a folder, since a BPF file system holds no ordinary files.
    pub(super) fn set_provisional(&self, name: &str, provisional: bool) -> Result<()> {
        let mark = self.provisional_mark(name);
        match provisional {
            true => fs::create_dir_all(&mark),
            false => unless_absent(fs::remove_dir(&mark)).map(drop),
        }
        .with_context(|| format!("cannot write {}", mark.display()))
    }

    pub(super) fn is_provisional(&self, name: &str) -> bool {
        self.provisional_mark(name).exists()
    }

    fn provisional_mark(&self, name: &str) -> PathBuf {
        self.instance.pins().join("provisional").join(pin_name::of(name))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.instance.links().join(pin_name::of(name))
    }
}
