//! Packages of any Debian suite and architecture, unpacked into the cache and never installed.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, cmd};

use super::Host;

/// One suite on this machine's Debian mirror. Its package lists are kept apart from the
/// machine's own, so apt's settings stay as they are.
pub struct Archive<'a> {
    host: &'a Host,
    options: Vec<String>,
}

impl<'a> Archive<'a> {
    fn open(host: &'a Host, suite: &str, architecture: &str) -> Result<Self> {
        let sh = &host.sh;
        host.update_package_lists()?;
        let list = cmd!(sh, "apt-get indextargets --format $(REPO_URI) 'Codename: bookworm'");
        let mirrors = list.read()?;
        let mirror = mirrors.lines().next().context("this task needs Debian 12")?;

        let state = sh.create_dir(host.cache.join(format!("apt-{suite}-{architecture}")))?;
        let sources = state.join("sources.list");
        // Backports depend on the packages of the release.
        let suites = suite.strip_suffix("-backports").into_iter().chain([suite]);
        let lines: String = suites.map(|suite| format!("deb {mirror} {suite} main\n")).collect();
        sh.write_file(&sources, lines)?;
        let options = [
            format!("Dir::Etc::SourceList={}", sources.display()),
            "Dir::Etc::SourceParts=-".into(),
            format!("Dir::State::Lists={}", sh.create_dir(state.join("lists"))?.display()),
            format!("Dir::Cache={}", state.display()),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            format!("APT::Default-Release={suite}"),
            // apt's own user cannot write to a private cache.
            "APT::Sandbox::User=root".into(),
        ];
        let archive = Self { host, options: options.map(|it| format!("-o{it}")).into() };
        archive.apt("apt-get").args(["-qq", "update"]).quiet().run()?;
        Ok(archive)
    }

    /// `apt-get` or `apt-cache`, on this suite.
    pub fn apt(&self, program: &str) -> Cmd<'a> {
        self.host.sh.cmd(program).args(&self.options)
    }
}

impl Host {
    /// The cache's folder `name`, which holds the files of the packages that `choose` returns.
    pub fn unpacked(
        &self,
        name: &str,
        (suite, architecture): (&str, &str),
        choose: impl Fn(&Archive) -> Result<Vec<String>>,
    ) -> Result<PathBuf> {
        let _lock = self.lock("apt")?;
        let folder = self.cache.join(name);
        if folder.exists() {
            return Ok(folder);
        }
        eprintln!("Unpacking {name} of Debian's {suite} into {}", folder.display());
        let archive = Archive::open(self, suite, architecture)?;
        let packages = choose(&archive)?;
        let sh = &self.sh;
        let scratch = tempfile::tempdir_in(&self.cache)?;
        let _in_scratch = sh.push_dir(scratch.path());
        archive.apt("apt-get").args(["-qq", "download"]).args(packages).quiet().run()?;
        for package in sh.read_dir(".")? {
            cmd!(sh, "dpkg-deb --extract {package} files").quiet().run()?;
        }
        std::fs::rename(scratch.path().join("files"), &folder)?;
        Ok(folder)
    }
}
