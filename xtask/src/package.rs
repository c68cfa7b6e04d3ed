//! The .deb and the tarball, both made from one tree of files.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;
use xshell::cmd;

use crate::host::Host;
use crate::host::packages::Purpose;

/// The whole workspace has one version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const DOCUMENTS: [&str; 8] = [
    "README.md",
    "docs",
    "examples",
    "monitoring",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "packaging/config.toml",
    "packaging/copyright",
];

/// `cargo xtask package`
pub fn run(host: &Host) -> Result<()> {
    let tree = Tree::build(host, "release")?;
    let folder = host.sh.create_dir("target/dist")?;
    for file in [tree.deb(VERSION, &folder)?, tree.tarball(&folder)?] {
        println!("{}", file.display());
    }
    Ok(())
}

/// The files as the .deb installs them.
pub struct Tree<'a> {
    host: &'a Host,
    root: TempDir,
}

impl<'a> Tree<'a> {
    pub fn build(host: &'a Host, profile: &str) -> Result<Self> {
        host.install(&[Purpose::Packaging])?;
        let packages = ["-p", "ratelimit-user", "-p", "ratelimit-manuals"];
        let built = host.build(&[&["--locked", "--profile", profile], &packages[..]].concat())?;
        let sh = &host.sh;
        let root = tempfile::tempdir()?;
        let folder = |path| sh.create_dir(root.path().join(path));

        sh.copy_file(built.program("ratelimit")?, folder("usr/bin")?)?;
        sh.copy_file("packaging/ratelimit.service", folder("usr/lib/systemd/system")?)?;
        sh.copy_file("packaging/config.toml", folder("etc/ratelimit")?)?;
        let documents = folder("usr/share/doc/ratelimit")?;
        cmd!(sh, "cp -r {DOCUMENTS...} {documents}").quiet().run()?;
        let (manuals, share) = (built.program("ratelimit-manuals")?, folder("usr/share")?);
        cmd!(sh, "{manuals} {share}").quiet().run()?;
        cmd!(sh, "gzip -9 --no-name --recursive {share}/man").quiet().run()?;
        let top = root.path();
        cmd!(sh, "cp -r packaging/debian {top}/DEBIAN").quiet().run()?;
        // Whatever the umask was.
        cmd!(sh, "chmod -R u=rwX,go=rX {top}").quiet().run()?;
        Ok(Self { host, root })
    }

    pub fn deb(&self, version: &str, folder: &Path) -> Result<PathBuf> {
        let (sh, root) = (&self.host.sh, self.root.path());
        let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
        let (fixed, depends) = (sh.read_file("packaging/debian/control")?, self.libraries()?);
        let control = format!(
            "{fixed}Version: {version}\nArchitecture: {architecture}\nDepends: {depends}\n"
        );
        sh.write_file(root.join("DEBIAN/control"), control)?;
        let deb = folder.join(format!("ratelimit_{version}_{architecture}.deb"));
        cmd!(sh, "dpkg-deb --root-owner-group -Zgzip --build {root} {deb}").read()?;
        Ok(deb)
    }

    /// Unpacks over /usr/local. It has no /etc, so that it cannot overwrite a configuration.
    pub fn tarball(&self, folder: &Path) -> Result<PathBuf> {
        let name = format!("ratelimit-{VERSION}-{ARCH}-linux");
        let (root, tarball) = (self.root.path(), folder.join(format!("{name}.tar.gz")));
        cmd!(self.host.sh, "tar -czf {tarball} -C {root} --transform=s/^usr/{name}/")
            // zsh looks in a folder of another name there.
            .arg("--transform=s/vendor-completions/site-functions/")
            .args(["--owner=root", "--group=root", "--sort=name", "usr"])
            .quiet()
            .run()?;
        Ok(tarball)
    }

    /// The packages of the shared libraries that the binary needs, with their oldest versions.
    fn libraries(&self) -> Result<String> {
        let (sh, root) = (&self.host.sh, self.root.path());
        // dpkg-shlibdeps insists on running in a source package.
        let source = tempfile::tempdir()?;
        let _in_source = sh.push_dir(source.path());
        sh.write_file("debian/control", "")?;
        let found = cmd!(sh, "dpkg-shlibdeps -O {root}/usr/bin/ratelimit").read()?;
        Ok(found.strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps found no libc")?.into())
    }
}
