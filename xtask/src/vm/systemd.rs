//! A guest that goes on from its initramfs into a minimal Debian under systemd.

use std::path::PathBuf;

use anyhow::Result;

use super::Guest;
use crate::host::Host;
use crate::host::packages::Purpose;

const PACKAGES: &str = "systemd,udev,iproute2,iputils-ping,jq";

impl Guest<'_> {
    /// Runs `payload/prepare` before systemd starts, and `payload/check` once the system is up.
    pub fn boot_systemd(&self) -> Result<u8> {
        self.files.file(&debian(self.host)?, "debian.tar")?;
        self.boot(include_str!("systemd.sh"))
    }
}

fn debian(host: &Host) -> Result<PathBuf> {
    host.install(&[Purpose::SystemdGuest])?;
    let _lock = host.lock("debian")?;
    let archive = host.cache.join(format!("debian-{PACKAGES}.tar"));
    if !archive.exists() {
        eprintln!("Making a Debian system in {}", archive.display());
        let partial = host.cache.join("partial.tar");
        host.as_root(&[], "mmdebstrap")
            .args(["--quiet", "--variant=essential", "--include", PACKAGES, "bookworm"])
            .arg(&partial)
            .run()?;
        std::fs::rename(partial, &archive)?;
    }
    Ok(archive)
}
