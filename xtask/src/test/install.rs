//! Every way to install ratelimit gives a working one, outside the checkout.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::host::Host;
use crate::host::packages::Purpose;
use crate::package::{Tree, VERSION};
use crate::vm::{Guest, Series};

const BINARY_CRATE: &str = "ratelimit-user";
const LIBRARY_CRATES: [&str; 7] = [
    "ratelimit-analysis",
    "ratelimit-api",
    "ratelimit-common",
    "ratelimit-daemon",
    "ratelimit-dataplane",
    "ratelimit-lab",
    "ratelimit-policy",
];

/// Debug builds throughout: it is the packaging that is under test.
pub fn run(host: &Host) -> Result<()> {
    host.install(&[Purpose::Lab])?;
    let scratch = tempfile::tempdir()?;
    let tree = Tree::build(host, "dev")?;
    network_comes_up(host, &tree, scratch.path())?;
    under_systemd(host, &tree, scratch.path())?;

    let (sh, tarball) = (&host.sh, tree.tarball(scratch.path())?);
    let prefix = sh.create_dir(scratch.path().join("tarball"))?;
    cmd!(sh, "tar -xf {tarball} -C {prefix} --strip-components=1").run()?;
    demo(host, &prefix)?;

    let prefix = sh.create_dir(scratch.path().join("crates"))?;
    from_crates(host, &prefix)?;
    demo(host, &prefix)?;

    let prefix = sh.create_dir(scratch.path().join("git"))?;
    let url = format!("file://{}", host.root.display());
    cargo_install(host, &prefix, &[format!("--git={url}"), BINARY_CRATE.into()])?;
    demo(host, &prefix)?;
    eprintln!("The .deb, the tarball, the crates and the git repository all work");
    Ok(())
}

/// A bond and a jumbo MTU, which a native attach before the network's setup would break.
fn network_comes_up(host: &Host, tree: &Tree, scratch: &Path) -> Result<()> {
    let guest = Guest::new(host, Series::V6_1)?;
    guest.files.file(&tree.deb(VERSION, scratch)?, "payload/ratelimit.deb")?;
    guest.files.script("payload/prepare", include_str!("boot-prepare.sh"))?;
    guest.files.script("payload/check", include_str!("boot-check.sh"))?;
    ensure!(guest.boot_systemd()? == 0, "the service disturbed the network's setup at boot");
    Ok(())
}

fn under_systemd(host: &Host, tree: &Tree, scratch: &Path) -> Result<()> {
    let guest = Guest::new(host, Series::V6_1)?;
    guest.files.file(&tree.deb(VERSION, scratch)?, "payload/old.deb")?;
    guest.files.file(&tree.deb(&format!("{VERSION}+1"), scratch)?, "payload/new.deb")?;
    guest.files.script("payload/prepare", include_str!("install-prepare.sh"))?;
    guest.files.script("payload/check", include_str!("install-check.sh"))?;
    ensure!(guest.boot_systemd()? == 0, "the package failed under systemd");
    Ok(())
}

fn names() -> impl Iterator<Item = &'static str> {
    LIBRARY_CRATES.into_iter().chain([BINARY_CRATE])
}

fn selection() -> impl Iterator<Item = &'static str> {
    names().flat_map(|name| ["-p", name])
}

fn from_crates(host: &Host, prefix: &Path) -> Result<()> {
    let package = host.cargo().args(["package", "--no-verify", "--allow-dirty", "--target-dir"]);
    package.arg(prefix).args(selection()).run()?;
    for name in names() {
        cmd!(host.sh, "tar -xf {prefix}/package/{name}-{VERSION}.crate -C {prefix}").run()?;
    }
    // The unpacked libraries stand in for the registry's.
    let patch = |name| format!("--config=patch.crates-io.{name}.path='{name}-{VERSION}'");
    let path = format!("--path={BINARY_CRATE}-{VERSION}");
    cargo_install(host, prefix, &[&LIBRARY_CRATES.map(patch)[..], &[path]].concat())
}

fn cargo_install(host: &Host, prefix: &Path, args: &[String]) -> Result<()> {
    // Cargo takes a crate's files, or a git URL's, for the same as last time, whatever they hold.
    let target = host.root.join("target/install");
    host.cargo().args(["clean", "--quiet", "--target-dir"]).arg(&target).args(selection()).run()?;

    let _outside = host.sh.push_dir(prefix);
    host.cargo()
        .args(["install", "--quiet", "--debug", "--root", "."])
        .env("CARGO_TARGET_DIR", target)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .args(args)
        .run()?;
    Ok(())
}

fn demo(host: &Host, prefix: &Path) -> Result<()> {
    let _outside = host.sh.push_dir(prefix);
    Ok(host.as_root(&[], prefix.join("bin/ratelimit")).arg("demo").run()?)
}
