//! One limiter's maps, and the programs that share them.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use aya::{Ebpf, maps::MapData};
use ratelimit_common::policy::RuleSlot;
use ratelimit_policy::model::Policy;

use super::{
    bans::Bans,
    counters::{Counter, Counters},
    events::{Events, Floods},
    explain::{self, AddressView},
    flows::{self, Egress},
    maps::{self, Maps},
    migrate,
    pins::MapPins,
    program::{Framing, Program},
    publish::{PreparedPolicy, Publisher},
    sizes::{Machine, Sizes},
    sources::Reader,
    sys::random,
    tables::{Block, LoadedLists},
    tap::Tap,
};

pub struct Filter {
    pub(super) maps: Arc<Maps>,
    pub(super) publisher: Publisher,
    counters: Counters,
    home: Home,
}

enum Home {
    Pinned(MapPins),
    /// Maps can be shared only through pins, so these are for one program.
    Private(Option<Ebpf>),
}

impl Filter {
    /// Creates the maps, or adopts those that are pinned in the folder `pins`. An adopted filter
    /// goes on enforcing its policy until [`Filter::apply`].
    pub fn open(pins: &Path, max_sources: u32) -> Result<Self> {
        let sizes = Sizes { sources: max_sources, machine: Machine::this()?, simulated: false };
        let pins = MapPins::open(pins, max_sources, sizes.machine.online_cpus)?;
        let maps =
            Maps::of(&maps::instantiate(sizes, Some(&pins), None, Framing::Ethernet)?, sizes)?;
        maps.control().seed.replace(0, random());
        maps.flow_state()?[0].seed.replace(0, random());
        let mut counters = Counters::default();
        for interface in pins.counted_interfaces()? {
            counters.insert(&interface, MapData::from_pin(pins.counters(&interface))?);
        }
        for predecessor in pins.predecessors()? {
            migrate::bans(&predecessor, &maps)?;
        }
        Self::new(maps, counters, Home::Pinned(pins))
    }

    /// Its hashes have a fixed seed, so that a simulation repeats exactly.
    pub(super) fn simulated(max_sources: u32, machine: Machine) -> Result<Self> {
        let sizes = Sizes { sources: max_sources, machine, simulated: true };
        let ebpf = maps::instantiate(sizes, None, None, Framing::Ethernet)?;
        let maps = Maps::of(&ebpf, sizes)?;
        maps.control().seed.set(0x243f_6a88_85a3_08d3);
        maps.flow_state()?[0].seed.set(0x1319_8a2e_0370_7344);
        Self::new(maps, Counters::default(), Home::Private(Some(ebpf)))
    }

    fn new(maps: Maps, counters: Counters, home: Home) -> Result<Self> {
        let maps = Arc::new(maps);
        let publisher = Publisher::new(maps.clone())?;
        Ok(Self { maps, publisher, counters, home })
    }

    /// Loads the real program with small maps, and unloads it again.
    pub fn try_loading() -> Result<()> {
        Program::load(Self::small()?).map(drop)
    }

    /// The same for the TC program.
    pub fn try_loading_egress() -> Result<()> {
        flows::classifier(&mut Self::small()?).map(drop)
    }

    fn small() -> Result<Ebpf> {
        let sizes = Sizes { sources: 1024, machine: Machine::this()?, simulated: false };
        maps::instantiate(sizes, None, None, Framing::Ethernet)
    }

    /// Call once every link runs a program of this filter: from here on its maps are the ones
    /// that the next daemon adopts.
    pub fn commit_pins(&mut self) -> Result<()> {
        let Home::Pinned(pins) = &mut self.home else { return Ok(()) };
        // The old programs may have banned somebody since the first copy.
        pins.predecessors()?.iter().try_for_each(|it| migrate::bans(it, &self.maps))?;
        pins.commit()
    }

    /// Loads a program that counts for `interface`.
    pub fn load(&mut self, interface: &str, framing: Framing) -> Result<Program> {
        let ebpf = match &mut self.home {
            Home::Pinned(pins) => {
                maps::instantiate(self.maps.sizes, Some(pins), Some(interface), framing)?
            }
            Home::Private(ebpf) => (ebpf.take().filter(|_| framing == Framing::Ethernet))
                .context("a filter without pins has just one program, for Ethernet")?,
        };
        self.counters.insert(interface, maps::handle(&ebpf, "COUNTERS")?);
        Program::load(ebpf)
    }

    /// Loads the TC program. One serves all interfaces.
    pub fn load_egress(&self) -> Result<Egress> {
        let Home::Pinned(pins) = &self.home else { bail!("a simulation has its own TC program") };
        Egress::load(
            maps::instantiate(self.maps.sizes, Some(pins), None, Framing::Ethernet)?,
            self.maps.clone(),
        )
    }

    /// By rule, the drops that have hit established TCP connections. Most that the cache gave are
    /// missing. `None` is for denied and banned sources.
    pub fn established_drops(&self) -> Vec<(Option<Arc<str>>, u64)> {
        let names = self.publisher.names();
        let rules = names.iter().map(|(id, _)| (names.of(id).cloned(), id.slot()));
        let count = |(name, slot)| (name, self.maps.state().rule(slot).established_drops.get());
        rules.chain([(None, RuleSlot::NONE)]).map(count).filter(|it| it.1 != 0).collect()
    }

    /// Drops the counters of an interface that is no longer protected.
    pub fn forget(&mut self, interface: &str) -> Result<()> {
        if let (true, Home::Pinned(pins)) = (self.counters.remove(interface), &self.home) {
            fs::remove_file(pins.counters(interface))
                .with_context(|| format!("cannot remove the counters of {interface}"))?;
        }
        Ok(())
    }

    /// Does all that can fail, and changes no verdict. `None` keeps the lists that are loaded.
    pub fn prepare(
        &mut self,
        policy: &Policy,
        lists: Option<Arc<LoadedLists>>,
    ) -> Result<PreparedPolicy> {
        let pins = if let Home::Pinned(pins) = &self.home { Some(pins) } else { None };
        self.publisher.prepare(policy, lists, pins)
    }

    /// An error means that the old policy is still in force.
    pub fn apply(&mut self, prepared: PreparedPolicy) -> Result<()> {
        // The first policy tells what the old records' words mean. No link has switched yet.
        if let (Home::Pinned(pins), Err(_)) = (&self.home, self.publisher.in_force()) {
            for predecessor in pins.predecessors()? {
                migrate::sources(&predecessor, &self.maps, &prepared.compiled.bank)?;
            }
        }
        self.publisher.apply(prepared, &self.counters)
    }

    /// Those that are not zero.
    pub fn counters(&self) -> Result<Vec<Counter>> {
        self.counters.read(&self.publisher.names(), &self.publisher.slots)
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.maps.clone(), self.publisher.names())
    }

    pub fn bans(&self) -> Bans<'_> {
        Bans::new(&self.maps, self.publisher.names())
    }

    pub fn floods(&self) -> Floods<'_> {
        Floods::new(&self.maps, self.publisher.names())
    }

    pub fn events(&self) -> Result<Events> {
        Events::new(&self.maps)
    }

    pub fn tap(&self) -> Tap<'_> {
        Tap(&self.maps)
    }

    /// What drops the packets that `client` sends on an established connection, if anything does.
    pub fn blocks_tcp(&self, client: SocketAddr, server: SocketAddr) -> Result<Option<Block>> {
        self.publisher.in_force()?.blocks_tcp(self.maps.bank(), client, server)
    }

    pub fn explain(&self, address: IpAddr) -> Result<AddressView> {
        explain::explain(&self.maps, &self.publisher, address)
    }

    /// The log lines that the program has left out since the filter was attached.
    pub fn lines_left_out(&self) -> u64 {
        self.maps.state().lines_left_out.get()
    }
}
