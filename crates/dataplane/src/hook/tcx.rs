//! The hook as a tcx link, from Linux 6.6 on. Each link is pinned under its interface's index.

use std::{
    fs, io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use aya::programs::{
    LinkOrder, ProgramError, SchedClassifier, TcAttachType,
    links::{FdLink, PinnedLink},
    tc::TcAttachOptions,
};

use crate::{absent::unless_absent, host::Interface, kernel::sys};

/// Takes CAP_NET_ADMIN. Without it, the answer is always yes.
pub fn is_supported() -> bool {
    !matches!(
        SchedClassifier::query_tcx("lo", TcAttachType::Egress),
        Err(ProgramError::SyscallError(it)) if it.io_error.raw_os_error() == Some(libc::EINVAL)
    )
}

pub struct Links {
    pub folder: PathBuf,
}

impl Links {
    /// The indexes that have a pin, whether or not its interface still exists.
    pub fn pinned(&self) -> io::Result<Vec<u32>> {
        let pins = unless_absent(fs::read_dir(&self.folder))?.into_iter().flatten().flatten();
        Ok(pins.filter_map(|pin| pin.file_name().to_str()?.parse().ok()).collect())
    }

    pub fn is_on(&self, index: u32) -> bool {
        let info = sys::open_pin(&self.pin(index)).and_then(|link| sys::link_info(link.as_fd()));
        info.is_ok_and(|(_, interface)| interface == index)
    }

    /// Swaps the program atomically if there is a link already.
    pub fn attach(&self, program: &mut SchedClassifier, interface: &Interface) -> Result<()> {
        let pin = self.pin(interface.index);
        if self.is_on(interface.index) {
            return replace_program(&pin, program);
        }
        self.remove(interface.index)?;
        // First, because any verdict of another program ends the chain.
        let first = TcAttachOptions::TcxOrder(LinkOrder::first());
        let link = program.attach_with_options(&interface.name, TcAttachType::Egress, first)?;
        let link = FdLink::try_from(program.take_link(link)?)?;
        fs::create_dir_all(&self.folder)?;
        link.pin(&pin).map(drop).with_context(|| format!("cannot pin {}", pin.display()))
    }

    pub fn remove(&self, index: u32) -> io::Result<()> {
        let pin = self.pin(index);
        let Some(link) = unless_absent(sys::open_pin(&pin))? else { return Ok(()) };
        sys::detach_link(link.as_fd())?;
        unless_absent(fs::remove_file(pin)).map(drop)
    }

    fn pin(&self, index: u32) -> PathBuf {
        self.folder.join(index.to_string())
    }
}

fn replace_program(pin: &Path, program: &mut SchedClassifier) -> Result<()> {
    let link = FdLink::from(PinnedLink::from_pin(pin)?);
    let link = program.attach_to_link(link.try_into()?)?;
    // Closes aya's descriptor. The pin keeps the link.
    Ok(program.take_link(link).map(drop)?)
}
