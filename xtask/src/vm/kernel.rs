//! The Debian kernels that guests boot.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::cmd;

use crate::host::Host;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// Too old for the filter
    #[value(name = "5.10")]
    V5_10,
    /// Linux 6.18 or later with PREEMPT_RT, on which the filter refuses to start
    Realtime,
    /// Linux 6.1 on 64-bit Arm
    Arm64,
}

impl Series {
    /// The suite, and its package that depends on the newest image of the series.
    fn origin(self) -> (&'static str, &'static str) {
        match self {
            Self::V6_1 => ("bookworm", "linux-image-amd64"),
            Self::V6_12 => ("bookworm-backports", "linux-image-amd64"),
            Self::V5_10 => ("bullseye", "linux-image-amd64"),
            Self::Realtime => ("trixie-backports", "linux-image-rt-amd64"),
            Self::Arm64 => ("bookworm", "linux-image-arm64"),
        }
    }

    /// As Debian names it.
    pub fn architecture(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "amd64" }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub struct Kernel {
    /// Holds `lib/modules`.
    base: PathBuf,
    pub image: PathBuf,
    pub release: String,
}

impl Kernel {
    pub fn fetch(host: &Host, series: Series) -> Result<Self> {
        let (sh, (suite, metapackage)) = (&host.sh, series.origin());
        let origin = (suite, series.architecture());
        let folder = host.unpacked(&format!("kernel-{series}"), origin, |archive| {
            // Newer kernels come as several packages, each with the release in its name.
            let depends = archive.apt("apt-cache").args(["depends", "--important", "--recurse"]);
            let depends = depends.arg(metapackage).read()?;
            let is_part = |name: &&str| name.starts_with("linux-") && name.contains('.');
            Ok(depends.lines().filter(is_part).map(str::to_owned).collect())
        })?;
        let base = [folder.join("usr"), folder.clone()]
            .into_iter()
            .find(|base| base.join("lib/modules").exists());
        let base = base.context("the kernel package has no modules")?;
        let modules = sh.read_dir(base.join("lib/modules"))?.remove(0);
        let release = modules.file_name().unwrap_or_default().display().to_string();
        let _lock = host.lock("depmod")?;
        if !modules.join("modules.dep.bin").exists() {
            cmd!(sh, "depmod --basedir {base} {release}").quiet().run()?;
        }
        let images = [folder.join(format!("boot/vmlinuz-{release}")), modules.join("vmlinuz")];
        let image = images.into_iter().find(|image| image.exists());
        Ok(Self { base, image: image.context("the kernel package has no image")?, release })
    }

    /// The files of these modules and of those they need, in the order to load them.
    pub fn modules<'a>(
        &self,
        host: &Host,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<PathBuf>> {
        let Self { base, release, .. } = self;
        let steps = cmd!(
            host.sh,
            "modprobe --config /dev/null -d {base} -S {release} --show-depends --all {names...}"
        );
        let mut files = Vec::new();
        for file in steps.read()?.lines().filter_map(|step| step.strip_prefix("insmod ")) {
            let file = PathBuf::from(file.trim_end());
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }
}
