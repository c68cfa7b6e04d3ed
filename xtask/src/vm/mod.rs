//! A throwaway QEMU guest on one of Debian's kernels, with no network but its own.

mod initramfs;
mod kernel;
mod qemu;
mod systemd;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};

use self::initramfs::Initramfs;
use self::kernel::Kernel;
pub use self::kernel::Series;
use crate::host::Host;
use crate::host::packages::Purpose;

/// The cards are numbered in the order of their drivers.
const MODULES: &str =
    "virtio_pci virtio_console virtio_net vmxnet3 veth tun dummy 8021q wireguard bonding";

/// eth0 and eth1 are the two ends of one cable, which leads nowhere else. eth2 and eth3 have a
/// cable of their own.
const MACHINE: &str = "-smp 2 -m 2G -nodefaults -display none -no-reboot \
    -device virtio-serial-pci -serial file:console \
    -chardev stdio,id=output -device virtserialport,chardev=output,nr=1 \
    -chardev file,id=code,path=code -device virtserialport,chardev=code,nr=2 \
    -netdev hubport,id=nic,hubid=0 -device virtio-net-pci,netdev=nic,romfile= \
    -netdev hubport,id=peer,hubid=0 -device virtio-net-pci,netdev=peer,romfile= \
    -netdev hubport,id=spare,hubid=1 -device virtio-net-pci,netdev=spare,romfile= \
    -netdev hubport,id=vmware,hubid=1 -device vmxnet3,netdev=vmware,romfile=";

/// Emulation has no use for the CPU's mitigations, and they make it much slower.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 mitigations=off net.ifnames=0";

const RUN_COMMAND: &str = "#!/bin/sh
export RATELIMIT_BIN=/usr/local/bin/ratelimit RATELIMIT_TEST_NIC=eth0 RATELIMIT_TEST_NIC_PEER=eth1
export RATELIMIT_TEST_SPARE_NIC=eth2 RATELIMIT_TEST_VMXNET3=eth3
/command </dev/null >/dev/vport0p1 2>&1
echo $? >/dev/vport0p2
poweroff -f
";

/// Linux patches its own code behind a breakpoint, as when an XDP program is attached. Under
/// emulation the other CPU can still see the breakpoint once it is gone, and the kernel panics.
const STALE_BREAKPOINT: &str = "int3: 0000";
/// For each boot in turn. The last is slower, but cannot meet a stale breakpoint.
const ACCELERATORS: [&str; 3] = ["tcg", "tcg", "tcg,thread=single"];

pub struct Guest<'a> {
    host: &'a Host,
    kernel: Kernel,
    pub files: Initramfs<'a>,
}

impl<'a> Guest<'a> {
    pub fn new(host: &'a Host, series: Series) -> Result<Self> {
        host.install(&[Purpose::Lab, Purpose::Guest])?;
        let kernel = Kernel::fetch(host, series)?;
        let files = Initramfs::new(host)?;
        files.modules(&kernel.modules(host, MODULES.split(' '))?)?;
        for tool in ["ip", "ethtool"] {
            files.program(tool.as_ref(), tool)?;
        }
        Ok(Self { host, kernel, files })
    }

    /// Runs a shell command in the guest, shows its output and returns its exit code.
    pub fn run(&self, ratelimit: &Path, command: &str) -> Result<u8> {
        self.files.program(ratelimit, "ratelimit")?;
        self.files.script("command", &format!("#!/bin/sh\n{command}\n"))?;
        self.boot(RUN_COMMAND)
    }

    /// Boots with the script `main` as process 1. It writes its output to /dev/vport0p1 and its
    /// exit code to /dev/vport0p2, and powers off.
    fn boot(&self, main: &str) -> Result<u8> {
        let sh = &self.host.sh;
        let scratch = tempfile::tempdir()?;
        let _in_scratch = sh.push_dir(scratch.path());
        self.files.script("main", main)?;
        self.files.pack(&scratch.path().join("initramfs"))?;

        let read = |name| fs::read_to_string(scratch.path().join(name)).unwrap_or_default();
        for accelerator in ACCELERATORS {
            let qemu = qemu::command(self.host)?
                .args(["-accel", accelerator])
                .args(MACHINE.split_whitespace())
                .args(["-append", KERNEL_ARGUMENTS, "-initrd", "initramfs", "-kernel"])
                .arg(self.kernel.image());
            eprintln!("Booting Linux {}", self.kernel.release);
            // At the end of its input QEMU closes the port, and the guest's next write would block.
            let (input, _kept_open) = io::pipe()?;
            Command::from(qemu).stdin(input).status()?;
            if !read("console").contains(STALE_BREAKPOINT) {
                break;
            }
            eprintln!("The guest's kernel ran into its own breakpoint, and all is run again");
        }
        let console = || format!("the guest did not finish; its console:\n{}", read("console"));
        read("code").trim().parse().ok().with_context(console)
    }
}

/// `cargo xtask vm`
pub fn run(host: &Host, series: Series, with: &[PathBuf], command: &[String]) -> Result<u8> {
    let built = host.build(&[])?;
    let guest = Guest::new(host, series)?;
    for file in with {
        let name = file.file_name().context("--with takes a file")?;
        match file.is_file() && host.find(std::path::absolute(file)?).is_err() {
            true => guest.files.file(&file.canonicalize()?, name)?,
            false => guest.files.program(&file.canonicalize().unwrap_or(file.clone()), name)?,
        }
    }
    guest.run(built.program("ratelimit")?, &command.join(" "))
}
