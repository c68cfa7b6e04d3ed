//! Debian's kernels, unpacked into the cache and never installed.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use xshell::cmd;

use crate::host::Host;

#[derive(Clone, Copy, ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

impl Series {
    /// Depends on the newest image of the series.
    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 => "linux-image-cloud-amd64",
            Self::V6_12 => "linux-image-6.12-cloud-amd64",
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub struct Kernel {
    folder: PathBuf,
    pub release: String,
}

impl Kernel {
    pub fn fetch(host: &Host, series: Series) -> Result<Self> {
        let sh = &host.sh;
        let folder = host.unpacked(&format!("linux-{series}"), || {
            let metapackage = series.metapackage();
            let depends = cmd!(sh, "apt-cache depends {metapackage}").ignore_status().read()?;
            let prefix = format!("linux-image-{series}.");
            let image = depends.split_whitespace().find(|word| word.starts_with(&prefix));
            let missing = || format!("apt offers no Linux {series}: run this on Debian 12 (amd64)");
            Ok(vec![image.with_context(missing)?.to_owned()])
        })?;
        let modules = sh.read_dir(folder.join("lib/modules"))?.pop();
        let modules = modules.context("the kernel package has no modules")?;
        let release = modules.file_name().unwrap_or_default().display().to_string();
        if !modules.join("modules.dep.bin").exists() {
            cmd!(sh, "depmod --basedir {folder} {release}").quiet().run()?;
        }
        Ok(Self { folder, release })
    }

    pub fn image(&self) -> PathBuf {
        self.folder.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The files of these modules and of those they need, in the order to load them.
    pub fn modules<'a>(
        &self,
        host: &Host,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<PathBuf>> {
        let Self { folder, release } = self;
        let steps = cmd!(
            host.sh,
            "modprobe --config /dev/null -d {folder} -S {release} --show-depends --all {names...}"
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
