//! XDP links. A link is the kernel object that ties one program to one interface.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use aya::programs::{
    self, Xdp,
    links::{FdLink, PinnedLink},
};
use itertools::Itertools;
use ratelimit_api::report::XdpMode;
use ratelimit_policy::value::Mode;

use crate::{
    host::{Finding, Interface, Severity, drivers},
    kernel::sys,
};

/// Attaches `program`, and says which mode it got and why. Until the link is pinned, dropping it
/// takes the program off again.
pub fn attach(program: &mut Xdp, interface: &Interface, mode: Mode) -> Result<(FdLink, String)> {
    let name = &interface.name;
    let mut attach_in = |mode| -> Result<FdLink> {
        let link = program.attach_to_if_index(interface.index, mode)?;
        Ok(program.take_link(link)?.try_into()?)
    };
    let refusal = match mode {
        Mode::Generic => None,
        Mode::Auto | Mode::Native => match attach_in(programs::XdpMode::Driver) {
            Ok(link) => return Ok((link, "native mode, which its driver supports".to_owned())),
            Err(error) if mode == Mode::Native => bail!(
                "cannot attach to {name} in native mode: {}; `--mode auto` falls back to generic \
                 mode",
                explain_refusal(interface, &error)
            ),
            Err(error) => Some(error),
        },
    };
    let link = attach_in(programs::XdpMode::Skb).with_context(|| {
        format!("cannot attach to {name}; `ratelimit doctor {name}` may tell why")
    })?;
    let why = refusal.map(|error| format!("because {}", explain_refusal(interface, &error)));
    Ok((link, format!("generic mode, {}", why.as_deref().unwrap_or("as asked"))))
}

fn explain_refusal(interface: &Interface, error: &anyhow::Error) -> String {
    let findings = drivers::native_mode(interface);
    let mut causes = findings.iter().filter(|it| it.severity != Severity::Ok).peekable();
    match causes.peek() {
        Some(_) => causes.map(Finding::sentence).join("; "),
        None => {
            format!("the driver refused native mode ({}); `dmesg` may tell why", error.root_cause())
        }
    }
}

/// A pinned link. It has a descriptor of its own, since aya can neither detach a link that others
/// hold nor tell a link's interface.
pub struct Link {
    pin: PathBuf,
    fd: OwnedFd,
}

impl Link {
    pub fn open(pin: &Path) -> io::Result<Self> {
        Ok(Self { pin: pin.to_owned(), fd: sys::open_pin(pin)? })
    }

    /// The swap is atomic: every packet meets either the old program or the new one.
    pub fn replace_program(&self, program: &mut Xdp) -> Result<()> {
        let link = FdLink::from(PinnedLink::from_pin(&self.pin)?);
        let link = program.attach_to_link(link.try_into()?)?;
        // Closes aya's descriptor. The pin keeps the link.
        Ok(program.take_link(link).map(drop)?)
    }

    /// Takes effect at once, whoever else holds the link.
    pub fn detach(&self) -> io::Result<()> {
        sys::detach_link(self.fd.as_fd())
    }

    /// False once it was detached or its interface was deleted.
    pub fn is_alive(&self) -> bool {
        sys::link_info(self.fd.as_fd()).is_ok_and(|(_, index)| index != 0)
    }

    /// The mode that this link has on `interface`, if it is on that one. Interface indexes repeat
    /// between network namespaces, so the program's id must match too.
    pub fn mode_on(&self, interface: &Interface) -> Option<XdpMode> {
        let (program, index) = sys::link_info(self.fd.as_fd()).ok()?;
        interface.mode.filter(|_| interface.index == index && interface.program == Some(program))
    }
}
