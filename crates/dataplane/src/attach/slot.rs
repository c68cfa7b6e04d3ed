//! The filter's program and link for one interface name, whether or not the interface exists.

use anyhow::{Context, Result};
use ratelimit_api::report::{InterfaceState, InterfaceStatus};
use ratelimit_policy::value::Mode;
use tokio::task::JoinSet;
use tracing::{error, info, warn};

use super::{Pins, link::Link};
use crate::{
    host::{Interface, Readiness, doctor},
    kernel::{Filter, Framing, Program},
};

pub struct Slot {
    name: String,
    /// Kept ready, so that an interface that appears need not wait for the verifier.
    program: Option<Loaded>,
    state: State,
}

enum State {
    Missing,
    /// `how` names the mode and the reason for it.
    Linked {
        link: Link,
        how: String,
        inherited: bool,
    },
    /// Not tried again until the interface differs from `seen`.
    Failed {
        seen: Interface,
        cause: String,
    },
    Detached,
}

struct Loaded {
    program: Program,
    framing: Framing,
    /// Ends with the program.
    _log_reader: JoinSet<()>,
}

impl Slot {
    /// Does all that can fail, and nothing that dropping the slot would not undo. `inherited` is
    /// the link that an earlier daemon left on `interface`.
    pub fn prepare(
        name: &str,
        interface: Option<&Interface>,
        inherited: Option<Link>,
        mode: Mode,
        filter: &mut Filter,
    ) -> Result<Self> {
        let mut slot = Self { name: name.to_owned(), program: None, state: State::Missing };
        match interface {
            Some(interface) => slot.link(interface, inherited, mode, filter)?,
            None => slot.program = Some(Loaded::new(name, Framing::Ethernet, filter)?),
        }
        Ok(slot)
    }

    /// Makes what was prepared last beyond this process.
    pub fn commit(&self, pins: &Pins) -> Result<()> {
        let name = self.name.as_str();
        match (&self.state, &self.program) {
            (State::Linked { link, how, inherited: true }, Some(loaded)) => {
                link.replace_program(loaded.program.fd())
                    .with_context(|| format!("cannot take over the filter on {name}"))?;
                info!("adopted the filter on {name} in {how}");
            }
            (State::Linked { link, how, .. }, _) => {
                pins.keep(name, link)?;
                info!("attached to {name} in {how}");
            }
            _ => warn!("{name} does not exist; it will be protected as soon as it does"),
        }
        Ok(())
    }

    /// Catches up with what has become of the interface.
    pub fn follow(
        &mut self,
        interface: Option<&Interface>,
        mode: Mode,
        filter: &mut Filter,
        pins: &Pins,
    ) {
        match &self.state {
            State::Detached => return,
            State::Failed { seen, .. } if interface == Some(seen) => return,
            State::Linked { link, .. } => {
                if interface.is_some_and(|interface| link.mode_on(interface).is_some()) {
                    return;
                }
                warn!("{} is gone or has lost the filter; waiting to protect it again", self.name);
                pins.release(&self.name, link).unwrap_or_else(|cause| error!("{cause:#}"));
            }
            State::Missing | State::Failed { .. } => {}
        }
        self.state = State::Missing;
        let Some(interface) = interface else { return };
        if let Err(cause) =
            self.link(interface, None, mode, filter).and_then(|()| self.commit(pins))
        {
            error!("{} is not protected: {cause:#}", self.name);
            self.state = State::Failed { seen: interface.clone(), cause: format!("{cause:#}") };
        }
    }

    pub fn is_linked(&self) -> bool {
        matches!(self.state, State::Linked { .. })
    }

    /// Returns whether the filter was on the interface.
    pub fn detach(&mut self, pins: &Pins) -> Result<bool> {
        let linked = self.is_linked();
        if let State::Linked { link, .. } = &self.state {
            pins.release(&self.name, link)?;
        }
        self.state = State::Detached;
        Ok(linked)
    }

    /// Lets [`Self::follow`] try again after a failure or a `detach`.
    pub fn rearm(&mut self) {
        if !self.is_linked() {
            self.state = State::Missing;
        }
    }

    pub fn status(&self, interface: Option<&Interface>) -> InterfaceStatus {
        let (state, mode, detail) = match (&self.state, interface) {
            (State::Detached, _) => (InterfaceState::Detached, None, None),
            (State::Failed { cause, .. }, _) => (InterfaceState::Failed, None, Some(cause.clone())),
            (State::Linked { link, how, .. }, Some(interface)) => match link.mode_on(interface) {
                None => (InterfaceState::Detached, None, None),
                mode if interface.up => (InterfaceState::Attached, mode, Some(how.clone())),
                mode => (InterfaceState::Down, mode, Some(how.clone())),
            },
            _ => (InterfaceState::Missing, None, None),
        };
        InterfaceStatus { name: self.name.clone(), state, mode, detail }
    }

    fn link(
        &mut self,
        interface: &Interface,
        inherited: Option<Link>,
        mode: Mode,
        filter: &mut Filter,
    ) -> Result<()> {
        doctor::link_type(interface).require()?;
        if inherited.is_none() {
            doctor::xdp_program(interface, Pins::other_holder(interface)).require()?;
        }
        let framing = doctor::framing(interface).context("unknown link type")?;
        let loaded = match self.program.take().filter(|loaded| loaded.framing == framing) {
            Some(loaded) => loaded,
            None => Loaded::new(&self.name, framing, filter)?,
        };
        filter.peers.mark_incomplete();
        let program = self.program.insert(loaded).program.fd();
        self.state = match inherited.zip(interface.mode) {
            Some((link, has)) => {
                let mut how = format!("{has} mode, which it had already");
                if mode != Mode::Auto && mode.to_string() != has.to_string() {
                    how += &format!("; for {mode} mode, `detach` and then `reload`");
                }
                State::Linked { link, how, inherited: true }
            }
            None => {
                let (link, how) = Link::create(program, interface, mode)?;
                State::Linked { link, how, inherited: false }
            }
        };
        Ok(())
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
