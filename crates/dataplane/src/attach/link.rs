//! An XDP link: the kernel's tie between one program and one interface.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, bail};
use aya_obj::generated::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE};
use ratelimit_api::report::XdpMode;
use ratelimit_policy::value::Mode;

use crate::{
    host::{Finding, Interface, Severity, doctor},
    kernel::sys,
};

/// A link that was never pinned comes off its interface when it is dropped.
pub struct Link(OwnedFd);

impl Link {
    /// Attaches `program`, and says which mode it got and why.
    pub fn create(
        program: BorrowedFd,
        interface: &Interface,
        mode: Mode,
    ) -> Result<(Self, String)> {
        let name = &interface.name;
        let attach = |flags| sys::create_xdp_link(program, interface.index, flags).map(Self);
        let why_generic = match mode {
            Mode::Generic => "as asked".to_owned(),
            Mode::Auto | Mode::Native => match attach(XDP_FLAGS_DRV_MODE) {
                Ok(link) => return Ok((link, "native mode, which its driver supports".to_owned())),
                Err(error) if mode == Mode::Native => bail!(
                    "cannot attach to {name} in native mode: {}; `--mode auto` falls back to \
                     generic mode",
                    native_refusal(interface, &error)
                ),
                Err(error) => format!("because {}", native_refusal(interface, &error)),
            },
        };
        let link = attach(XDP_FLAGS_SKB_MODE).with_context(|| {
            format!("cannot attach to {name}; `ratelimit doctor {name}` may tell why")
        })?;
        Ok((link, format!("generic mode, {why_generic}")))
    }

    pub fn open(pin: &Path) -> io::Result<Self> {
        sys::open_pin(pin).map(Self)
    }

    pub fn pin(&self, pin: &Path) -> io::Result<()> {
        sys::pin(self.0.as_fd(), pin)
    }

    /// Every packet meets either the old program or the new one.
    pub fn replace_program(&self, program: BorrowedFd) -> io::Result<()> {
        sys::update_link(self.0.as_fd(), program)
    }

    /// Takes effect at once, whoever else holds the link.
    pub fn detach(&self) -> io::Result<()> {
        sys::detach_link(self.0.as_fd())
    }

    /// False once it was detached or its interface was deleted.
    pub fn is_alive(&self) -> bool {
        sys::xdp_link_info(self.0.as_fd()).is_ok_and(|(_, index)| index != 0)
    }

    /// The mode that this link has on `interface`, if that is where it is. The index alone does
    /// not tell, since it may be one of another network namespace.
    pub fn mode_on(&self, interface: &Interface) -> Option<XdpMode> {
        let (program, index) = sys::xdp_link_info(self.0.as_fd()).ok()?;
        interface.mode.filter(|_| interface.index == index && interface.program == Some(program))
    }
}

fn native_refusal(interface: &Interface, error: &io::Error) -> String {
    let findings = doctor::native_mode(interface);
    let causes: Vec<_> =
        findings.iter().filter(|it| it.severity != Severity::Ok).map(Finding::sentence).collect();
    match causes.as_slice() {
        [] => format!("the driver refused native mode ({error}); `dmesg` may tell why"),
        causes => causes.join("; "),
    }
}
