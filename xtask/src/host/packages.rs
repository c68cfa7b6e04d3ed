//! The Debian packages that tasks need, and installing the missing ones.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use self::Purpose::{Arm, Bench, Guest, Lab, Packaging, Services, SystemdGuest};
use super::Host;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Network namespaces: the demo, the benchmark and the tests that need root.
    Lab,
    /// The real servers and clients of the `wire` and `services` tests.
    Services,
    /// The benchmark's DNS server and client, and the filters that it compares.
    Bench,
    /// Booting a kernel under QEMU.
    Guest,
    /// Making a Debian system for a guest.
    SystemdGuest,
    /// Building the .deb.
    Packaging,
    /// Compiling for 64-bit Arm.
    Arm,
}

const PACKAGES: &[Package] = &[
    tool(Lab, "iproute2", "ip"),
    tool(Services, "busybox", "busybox"),
    tool(Services, "curl", "curl"),
    tool(Services, "dnsmasq-base", "dnsmasq"),
    server(Services, "fail2ban", "fail2ban-server"),
    tool(Services, "faketime", "faketime"),
    server(Services, "nginx", "nginx"),
    server(Services, "prometheus", "prometheus"),
    server(Services, "redis-server", "redis-server"),
    tool(Services, "nftables", "nft"),
    tool(Services, "openssl", "openssl"),
    tool(Services, "ethtool", "ethtool"),
    tool(Services, "tcpdump", "tcpdump"),
    tool(Services, "wireshark-common", "editcap"),
    tool(Services, "tmux", "tmux"),
    server(Bench, "nsd", "nsd"),
    server(Bench, "redis-server", "redis-server"),
    tool(Bench, "dnsperf", "dnsperf"),
    tool(Bench, "iptables", "iptables"),
    tool(Bench, "nftables", "nft"),
    tool(Guest, "busybox", "busybox"),
    tool(Guest, "ethtool", "ethtool"),
    tool(Guest, "kmod", "depmod"),
    tool(Guest, "wireguard-tools", "wg"),
    tool(SystemdGuest, "mmdebstrap", "mmdebstrap"),
    tool(Arm, "gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
    tool(Arm, "libc6-dev-arm64-cross", "/usr/aarch64-linux-gnu/lib/libc.a"),
    tool(Packaging, "dpkg-dev", "dpkg-shlibdeps"),
];

struct Package {
    purpose: Purpose,
    name: &'static str,
    /// The package counts as installed when this program or file is found, wherever it came from.
    program: &'static str,
    /// Debian would start a service of the package's name.
    server: bool,
}

const fn tool(purpose: Purpose, name: &'static str, program: &'static str) -> Package {
    Package { purpose, name, program, server: false }
}

const fn server(purpose: Purpose, name: &'static str, program: &'static str) -> Package {
    Package { server: true, ..tool(purpose, name, program) }
}

impl Host {
    pub fn find(&self, program: impl AsRef<Path>) -> Result<PathBuf> {
        let program = program.as_ref();
        which::which_in(program, self.sh.var_os("PATH"), &self.root)
            .with_context(|| format!("no executable {}", program.display()))
    }

    pub fn install(&self, purposes: &[Purpose]) -> Result<()> {
        let _lock = self.lock("apt")?;
        let missing: Vec<_> = (PACKAGES.iter())
            .filter(|package| purposes.contains(&package.purpose))
            .filter(|it| self.find(it.program).is_err() && !Path::new(it.program).is_file())
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = missing.iter().map(|package| package.name).collect();
        let list = names.join(", ");
        ensure!(self.find("apt-get").is_ok(), "install what Debian calls {list}, then try again");
        eprintln!("Installing {list}");
        self.update_package_lists()?;

        // Tests start their own servers. Masking keeps the packages' from starting now, and
        // disabling from starting at boot.
        let servers: Vec<_> = missing.iter().filter(|it| it.server).map(|it| it.name).collect();
        let systemctl = |args: &[&str]| {
            if servers.is_empty() || !Path::new("/run/systemd/system").exists() {
                return Ok(());
            }
            self.as_root(&[], "systemctl").args(args).args(&servers).run()
        };
        systemctl(&["mask", "--runtime"])?;
        let install = self.apt_get().args(["install", "--no-install-recommends", "--no-remove"]);
        let installed = install.args(names).run();
        systemctl(&["unmask", "--runtime"])?;
        let disabled = systemctl(&["disable"]);
        Ok(installed.and(disabled)?)
    }

    /// The source of the standard library, to compile it for BPF or for Arm.
    pub fn install_rust_source(&self) -> Result<()> {
        if !self.sysroot()?.join("lib/rustlib/src/rust/library").exists() {
            cmd!(self.sh, "rustup component add rust-src").run()?;
        }
        Ok(())
    }

    pub(super) fn update_package_lists(&self) -> Result<()> {
        // One unreachable source fails the update; it matters only if the next step fails too.
        Ok(self.apt_get().arg("update").ignore_status().run()?)
    }

    fn apt_get(&self) -> Cmd<'_> {
        self.as_root(&[("DEBIAN_FRONTEND", "noninteractive".as_ref())], "apt-get").args([
            "-qq",
            "-o",
            "DPkg::Lock::Timeout=300",
            "-o",
            "Dpkg::Use-Pty=0",
        ])
    }
}
