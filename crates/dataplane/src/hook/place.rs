//! An instance's hooks in the kernel, in whichever form the kernel has them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use aya::programs::SchedClassifier;
use ratelimit_api::paths::Instance;

use super::{clsact, tcx};
use crate::host::Interface;

pub enum Place {
    Tcx(tcx::Links),
    Clsact(clsact::Filters),
}

impl Place {
    pub fn of(instance: &Instance) -> Self {
        match tcx::is_supported() {
            true => Self::Tcx(tcx::Links { folder: instance.hooks() }),
            false => Self::Clsact(clsact::Filters::of(instance)),
        }
    }

    /// The indexes of the interfaces that have the hook.
    pub fn hooked(&self) -> Result<BTreeSet<u32>> {
        let mut indexes = self.known()?;
        if let Self::Tcx(links) = self {
            indexes.retain(|&index| links.is_on(index));
        }
        Ok(indexes.into_iter().collect())
    }

    /// Takes the place of an earlier program of this instance without a gap.
    pub fn attach(&self, program: &mut SchedClassifier, interface: &Interface) -> Result<()> {
        match self {
            Self::Tcx(links) => links.attach(program, interface),
            Self::Clsact(filters) => filters.attach(program, interface.index),
        }
    }

    /// One that fails does not keep the others from going; the first failure is returned.
    pub fn remove_all_but(&self, keep: impl Fn(u32) -> bool) -> Result<()> {
        let remove = |index| match self {
            Self::Tcx(links) => links.remove(index),
            Self::Clsact(filters) => filters.remove(index),
        };
        let removed = self.known()?.into_iter().filter(|&index| !keep(index)).map(remove);
        removed.fold(Ok(()), Result::and).context("cannot remove the egress hook")
    }

    fn known(&self) -> Result<Vec<u32>> {
        match self {
            Self::Tcx(links) => links.pinned(),
            Self::Clsact(filters) => filters.attached(),
        }
        .context("cannot list the egress hooks")
    }
}
