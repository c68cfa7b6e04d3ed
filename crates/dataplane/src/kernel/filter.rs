//! One limiter's maps, and the programs that share them.

use std::{collections::BTreeMap, fs, hash::BuildHasher, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use aya::{Ebpf, maps::MapData};
use ratelimit_common::{
    meter::Cells,
    policy::{Bank, Control},
    state::State,
};
use ratelimit_policy::clock;

use super::{
    mapped::Mapped,
    maps::{self, Maps, Sizes},
    migrate,
    pins::Pins,
    program::{Framing, Program},
    publish::InForce,
    rule_slots::RuleSlots,
    table::Table,
};

#[derive(Clone, Copy)]
pub struct Options {
    pub max_sources: u32,
    /// The program takes its time from a [`Simulation`](super::Simulation).
    pub simulated: bool,
}

pub struct Filter {
    pub(super) sizes: Sizes,
    pub(super) maps: Arc<Maps>,
    pub(super) control: Mapped<Control>,
    pub(super) state: Mapped<State>,
    pub(super) slots: RuleSlots,
    pub(super) counters: BTreeMap<String, MapData>,
    /// By tier, once a limit has used a sliding window.
    pub(super) cells: Option<[Table<Cells>; 2]>,
    /// `None` until this daemon has applied a policy.
    pub(super) in_force: Option<InForce>,
    pub(super) last_survey: Option<u64>,
    home: Home,
}

enum Home {
    Pinned(Pins),
    /// Maps can be shared only through pins, so these are for one program.
    Private(Option<Ebpf>),
}

impl Filter {
    /// Creates the maps, or adopts those that are pinned in the folder `pins`. An adopted filter
    /// goes on enforcing its policy until [`Filter::apply`].
    pub fn open(pins: Option<&Path>, options: Options) -> Result<Self> {
        let cpus =
            aya::util::nr_cpus().map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))?;
        let sizes = Sizes {
            sources: options.max_sources,
            cpus: cpus as u32,
            tick: if options.simulated { Duration::from_millis(1) } else { clock::tick() },
            simulated: options.simulated,
        };
        let pins = pins.map(|root| Pins::open(root, sizes.sources)).transpose()?;
        let ebpf = maps::instantiate(sizes, pins.as_ref(), None, Framing::Ethernet)?;
        let maps = Maps::of(&ebpf)?;
        let mut filter = Self {
            sizes,
            control: Mapped::new(&maps.control)?,
            state: Mapped::new(&maps.state)?,
            slots: RuleSlots::new(&maps.names)?,
            maps: Arc::new(maps),
            counters: BTreeMap::new(),
            cells: None,
            in_force: None,
            last_survey: None,
            home: pins.map_or(Home::Private(Some(ebpf)), Home::Pinned),
        };
        filter.state().sieve_seed.replace(0, random());
        if let Home::Pinned(pins) = &filter.home {
            for interface in pins.counted_interfaces()? {
                let counters = MapData::from_pin(pins.counters(&interface))?;
                filter.counters.insert(interface, counters);
            }
            for predecessor in pins.predecessors()? {
                migrate::sources(&predecessor, &filter)?;
                migrate::bans(&predecessor, &filter)?;
            }
        }
        Ok(filter)
    }

    /// Call once every link runs a program of this filter: from here on its maps are the ones
    /// that the next daemon adopts.
    pub fn commit_pins(&mut self) -> Result<()> {
        if let Home::Pinned(pins) = &self.home {
            // The old programs may have banned somebody since the first copy.
            pins.predecessors()?.iter().try_for_each(|it| migrate::bans(it, self))?;
        }
        match &mut self.home {
            Home::Pinned(pins) => pins.commit(),
            Home::Private(_) => Ok(()),
        }
    }

    /// Loads a program that counts for `interface`.
    pub fn load(&mut self, interface: &str, framing: Framing) -> Result<Program> {
        let ebpf = match &mut self.home {
            Home::Pinned(pins) => {
                maps::instantiate(self.sizes, Some(pins), Some(interface), framing)?
            }
            Home::Private(ebpf) => (ebpf.take().filter(|_| framing == Framing::Ethernet))
                .context("a filter without pins has just one program, for Ethernet")?,
        };
        self.counters.insert(interface.to_owned(), maps::handle(&ebpf, "COUNTERS")?);
        Program::load(ebpf)
    }

    /// Drops the counters of an interface that is no longer protected.
    pub fn forget(&mut self, interface: &str) -> Result<()> {
        if let (Some(_), Home::Pinned(pins)) = (self.counters.remove(interface), &self.home) {
            fs::remove_file(pins.counters(interface))
                .with_context(|| format!("cannot remove the counters of {interface}"))?;
        }
        Ok(())
    }

    pub(super) fn pins(&self) -> Option<&Pins> {
        match &self.home {
            Home::Pinned(pins) => Some(pins),
            Home::Private(_) => None,
        }
    }

    pub(super) fn state(&self) -> &State {
        &self.state[0]
    }

    pub(super) fn control(&self) -> &Control {
        &self.control[0]
    }

    /// The bank in use.
    pub(super) fn bank(&self) -> &Bank {
        &self.control().banks[self.control().generation.get().bank()]
    }
}

/// Not to be guessed from outside: std seeds its hashers from the kernel's random source.
pub(super) fn random() -> u64 {
    std::hash::RandomState::new().hash_one(())
}
