//! The filter's program and link for one interface name, whether or not the interface exists.

use std::time::Instant;

use anyhow::{Context, Result};
use aya::programs::links::FdLink;
use itertools::Itertools;
use ratelimit_api::report::{InterfaceState, InterfaceStatus, XdpMode};
use ratelimit_policy::value::Mode;
use tokio::task::JoinSet;
use tracing::{error, info, warn};

use super::{
    Pins,
    link::{self, Link},
    setup::{self, Setup},
};
use crate::{
    host::{Interface, Interfaces, Overlap, Readiness, doctor},
    kernel::{Filter, Framing, Program},
};

const PROVISIONAL: &str = "generic mode, until its configuration is complete";

/// What a slot needs in order to attach.
pub struct Surroundings<'a> {
    pub interfaces: &'a Interfaces,
    pub pins: &'a Pins,
    pub mode: Mode,
    /// Whether the interfaces have just changed, so that more changes are likely.
    pub changing: bool,
}

pub struct Slot {
    name: String,
    /// Kept loaded, so that an interface that appears need not wait for the verifier.
    program: Option<Loaded>,
    state: State,
}

enum State {
    Missing,
    Linked(Link, Placement),
    /// Protected interfaces below it see its packets first, so it has no program of its own.
    Stacked(Overlap),
    /// Not tried again until the interface differs from `seen`.
    Failed {
        seen: Box<Interface>,
        cause: String,
    },
    Detached,
}

struct Placement {
    /// The mode and the reason for it.
    how: String,
    /// `Some` while generic mode stands in for native mode.
    provisional: Option<Setup>,
}

/// An attachment that dropping would undo.
pub struct Prepared(PreparedLink, Placement);

enum PreparedLink {
    New(FdLink),
    /// An earlier daemon's link, which still runs that daemon's program.
    Inherited(Link),
}

struct Loaded {
    program: Program,
    framing: Framing,
    /// Ends with the program.
    _log_reader: JoinSet<()>,
}

impl Slot {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), program: None, state: State::Missing }
    }

    /// Loads the program for an interface that does not exist yet.
    pub fn preload(&mut self, filter: &mut Filter) -> Result<()> {
        self.program = Some(Loaded::new(&self.name, Framing::Ethernet, filter)?);
        Ok(())
    }

    /// Does everything that is likely to fail. `inherited` is the link that an earlier daemon left
    /// on `interface`.
    pub fn prepare(
        &mut self,
        interface: &Interface,
        inherited: Option<Link>,
        around: &Surroundings,
        filter: &mut Filter,
    ) -> Result<Prepared> {
        let Surroundings { interfaces, pins, mode, changing } = *around;
        doctor::link_type(interface).require()?;
        if inherited.is_none() {
            doctor::xdp_program(interface, interfaces, Pins::other_holder(interface)).require()?;
        }
        let framing = doctor::framing(interface).context("unknown link type")?;
        let loaded = match self.program.take().filter(|loaded| loaded.framing == framing) {
            Some(loaded) => loaded,
            None => Loaded::new(&self.name, framing, filter)?,
        };
        let program = self.program.insert(loaded).program.xdp()?;

        let may_wait = mode != Mode::Generic && setup::is_at_risk(interface);
        let provisional = || Placement {
            how: PROVISIONAL.to_owned(),
            provisional: Some(Setup::of(interface, interfaces)),
        };
        Ok(match inherited.zip(interface.mode) {
            Some((link, XdpMode::Generic)) if may_wait && pins.is_provisional(&self.name) => {
                Prepared(PreparedLink::Inherited(link), provisional())
            }
            Some((link, has)) => {
                let mut how = format!("{has} mode, which it had already");
                if mode != Mode::Auto && mode.to_string() != has.to_string() {
                    how += &format!("; for {mode} mode, `detach` and then `reload`");
                }
                Prepared(PreparedLink::Inherited(link), Placement { how, provisional: None })
            }
            None if may_wait && (changing || !interface.has_carrier) => {
                let (link, _) = link::attach(program, interface, Mode::Generic)?;
                Prepared(PreparedLink::New(link), provisional())
            }
            None => {
                let (link, how) = link::attach(program, interface, mode)?;
                Prepared(PreparedLink::New(link), Placement { how, provisional: None })
            }
        })
    }

    /// Makes what was prepared outlast this process.
    pub fn commit(&mut self, Prepared(link, placement): Prepared, pins: &Pins) -> Result<()> {
        let (name, how) = (&self.name, &placement.how);
        pins.set_provisional(name, placement.provisional.is_some())?;
        let link = match link {
            PreparedLink::New(link) => {
                let link = pins.keep(name, link)?;
                info!("attached to {name} in {how}");
                link
            }
            PreparedLink::Inherited(link) => {
                let loaded = self.program.as_mut().context("no program is loaded")?;
                link.replace_program(loaded.program.xdp()?)
                    .with_context(|| format!("cannot take over the filter on {name}"))?;
                info!("adopted the filter on {name} in {how}");
                link
            }
        };
        self.state = State::Linked(link, placement);
        Ok(())
    }

    /// Leaves the interface's packets to the protected interfaces below it.
    pub fn yield_to(&mut self, overlap: Overlap, pins: &Pins) {
        match &self.state {
            State::Detached => return,
            State::Stacked(known) if *known == overlap => return,
            _ => {}
        }
        let name = &self.name;
        if let Err(cause) = pins.detach(std::slice::from_ref(name)) {
            error!("{cause:#}");
        }
        match overlap.refusal(name) {
            Some(refusal) => error!("{name} is not fully protected: {refusal}"),
            None => info!("{name} is protected through {}", overlap.protected.iter().join(", ")),
        }
        self.state = State::Stacked(overlap);
    }

    /// Catches up with what has become of the interface.
    pub fn follow(&mut self, around: &Surroundings, filter: &mut Filter) {
        let interface = around.interfaces.find(&self.name);
        match (&mut self.state, interface) {
            (State::Detached, _) => return,
            (State::Failed { seen, .. }, Some(interface)) if **seen == *interface => return,
            (State::Linked(link, placement), Some(it)) if link.mode_on(it).is_some() => {
                let Some(setup) = &mut placement.provisional else { return };
                setup.update(it, around.interfaces);
                if setup.finished_at().is_some_and(|moment| moment <= Instant::now()) {
                    self.attempt(it, |slot| slot.switch_to_native(it, around));
                }
                return;
            }
            (State::Linked(link, _), _) => {
                warn!("{} is gone or has lost the filter; waiting to protect it again", self.name);
                around.pins.release(&self.name, link).unwrap_or_else(|cause| error!("{cause:#}"));
            }
            (State::Missing | State::Stacked(_) | State::Failed { .. }, _) => {}
        }
        self.state = State::Missing;
        if let Some(interface) = interface {
            self.attempt(interface, |slot| {
                let prepared = slot.prepare(interface, None, around, filter)?;
                slot.commit(prepared, around.pins)
            });
        }
    }

    fn attempt(&mut self, interface: &Interface, attach: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(cause) = attach(self) {
            error!("{} is not protected: {cause:#}", self.name);
            let (seen, cause) = (Box::new(interface.clone()), format!("{cause:#}"));
            self.state = State::Failed { seen, cause };
        }
    }

    /// The kernel allows only one mode at a time, so the generic link must go first. If the driver
    /// refuses, generic mode returns, whatever mode was asked for: nobody is there to see an error.
    fn switch_to_native(&mut self, interface: &Interface, around: &Surroundings) -> Result<()> {
        let (State::Linked(old, placement), Some(loaded)) = (&mut self.state, &mut self.program)
        else {
            return Ok(());
        };
        if let Some(upper) = around.interfaces.above(interface).find(|it| it.program.is_some()) {
            // The kernel would not let the filter back on in either mode.
            let how = format!("generic mode, because {} above it has an XDP program", upper.name);
            *placement = Placement { how, provisional: None };
            return Ok(());
        }
        old.detach()?;
        let (link, how) = link::attach(loaded.program.xdp()?, interface, Mode::Auto)?;
        let placement = Placement { how, provisional: None };
        self.commit(Prepared(PreparedLink::New(link), placement), around.pins)
    }

    /// When [`Self::follow`] has something to do even if the interface does not change.
    pub fn next_switch(&self) -> Option<Instant> {
        let State::Linked(_, placement) = &self.state else { return None };
        placement.provisional.as_ref()?.finished_at()
    }

    pub fn is_linked(&self) -> bool {
        matches!(self.state, State::Linked(..))
    }

    /// The protected interfaces that see all of this one's packets, if it relies on them.
    pub fn covered_by(&self) -> impl Iterator<Item = &String> {
        let overlap = match &self.state {
            State::Stacked(overlap) if overlap.unprotected.is_empty() => Some(overlap),
            _ => None,
        };
        overlap.into_iter().flat_map(|overlap| &overlap.protected)
    }

    /// Returns whether the filter was on the interface.
    pub fn detach(&mut self, pins: &Pins) -> Result<bool> {
        let linked = self.is_linked();
        if let State::Linked(link, _) = &self.state {
            pins.release(&self.name, link)?;
        }
        self.state = State::Detached;
        Ok(linked)
    }

    /// Lets [`Self::follow`] try again after a failure or a `detach`.
    pub fn rearm(&mut self) {
        if matches!(self.state, State::Failed { .. } | State::Detached) {
            self.state = State::Missing;
        }
    }

    pub fn status(&self, interface: Option<&Interface>) -> InterfaceStatus {
        let (state, mode, detail) = match (&self.state, interface) {
            (State::Detached, _) => (InterfaceState::Detached, None, None),
            (State::Failed { cause, .. }, _) => (InterfaceState::Failed, None, Some(cause.clone())),
            (State::Stacked(overlap), _) => {
                (InterfaceState::Failed, None, overlap.refusal(&self.name))
            }
            (State::Linked(link, Placement { how, .. }), Some(it)) => match link.mode_on(it) {
                None => (InterfaceState::Detached, None, None),
                mode if it.up => (InterfaceState::Attached, mode, Some(how.clone())),
                mode => (InterfaceState::Down, mode, Some(how.clone())),
            },
            _ => (InterfaceState::Missing, None, None),
        };
        InterfaceStatus { name: self.name.clone(), state, mode, detail }
    }
}

impl Loaded {
    fn new(name: &str, framing: Framing, filter: &mut Filter) -> Result<Self> {
        let mut program = filter.load(name, framing)?;
        let mut logger = program.take_logger()?;
        let readiness = Readiness::of(&logger)?;
        let mut log_reader = JoinSet::new();
        log_reader.spawn(async move {
            while readiness.arrival().await.is_ok() {
                logger.flush();
            }
        });
        Ok(Self { program, framing, _log_reader: log_reader })
    }
}
