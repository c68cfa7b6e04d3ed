//! A throwaway QEMU guest on one of Debian's kernels, with no network but its own.

mod initramfs;
mod kernel;
mod qemu;
mod systemd;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use self::initramfs::Initramfs;
use self::kernel::Kernel;
pub use self::kernel::Series;
use crate::host::Host;
use crate::host::packages::Purpose;

/// In the syntax of QEMU's `-smp`.
pub const USUAL_CPUS: &str = "2";

const CONSOLE_MODULES: &str = "virtio_pci virtio_console";
/// The cards are numbered in the order of their drivers here.
const NETWORK_MODULES: &str = "virtio_net vmxnet3 igb e1000e \
    veth tun dummy 8021q tcp_diag udp_diag wireguard bonding bridge macvlan ip_gre ipip sit ip6_gre \
    sch_ingress cls_bpf cls_u32";

const MACHINE: &str = "-m 2G -nodefaults -display none -no-reboot \
    -device virtio-serial-pci -serial file:console \
    -chardev stdio,id=output -device virtserialport,chardev=output,nr=1 \
    -chardev file,id=code,path=code -device virtserialport,chardev=code,nr=2";

/// The cards eth0 to eth5. Each pair is joined by a cable that leads nowhere else.
const CABLES: [[&str; 2]; 3] =
    [["virtio-net-pci", "virtio-net-pci"], ["virtio-net-pci", "vmxnet3"], ["igb", "e1000e"]];

/// The CPU's mitigations make emulation much slower. Without `fb_tunnels`, the tunnel modules
/// would add a device of their own to every network namespace. The check of the timer panics on a
/// busy machine.
const KERNEL_ARGUMENTS: &str =
    "quiet panic=-1 mitigations=off net.ifnames=0 fb_tunnels=none no_timer_check";

const RUN_COMMAND: &str = "#!/bin/sh
export RATELIMIT_BIN=/usr/local/bin/ratelimit RATELIMIT_TEST_GUEST=1
/command </dev/null >/dev/vport0p1 2>&1
echo $? >/dev/vport0p2
poweroff -f
";

/// Linux patches its own code behind a breakpoint, as when an XDP program is attached. Under
/// emulation the other CPU can still see the breakpoint once it is gone, and the kernel panics.
const STALE_BREAKPOINT: &str = "int3: 0000";
/// For each boot in turn. The last is slower, but cannot meet a stale breakpoint.
const EMULATION: [&str; 3] = ["-accel tcg", "-accel tcg", "-accel tcg,thread=single"];

pub struct Guest<'a> {
    host: &'a Host,
    series: Series,
    kernel: Kernel,
    /// In the syntax of QEMU's `-smp`.
    pub cpus: &'a str,
    pub files: Initramfs<'a>,
}

impl<'a> Guest<'a> {
    /// An Arm guest has only busybox, and no network cards.
    pub fn new(host: &'a Host, series: Series) -> Result<Self> {
        host.install(&[Purpose::Lab, Purpose::Guest])?;
        let kernel = Kernel::fetch(host, series)?;
        let files = Initramfs::new(host)?;
        let mut modules = Vec::from_iter(CONSOLE_MODULES.split(' '));
        if series == Series::Arm64 {
            let origin = ("bookworm", series.architecture());
            let folder =
                host.unpacked("busybox-arm64", origin, |_| Ok(vec!["busybox-static".into()]))?;
            files.program(&folder.join("bin/busybox"), "busybox")?;
        } else {
            modules.extend(NETWORK_MODULES.split_whitespace());
            for tool in ["busybox", "ip", "tc", "ethtool", "wg"] {
                files.program(tool.as_ref(), tool)?;
            }
        }
        files.modules(&kernel.modules(host, modules.into_iter())?)?;
        Ok(Self { host, series, kernel, cpus: USUAL_CPUS, files })
    }

    /// Runs a shell command in the guest, shows its output and returns its exit code.
    pub fn run(&self, command: &str) -> Result<u8> {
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

        let (accelerators, console, cables): (&[_], _, &[_]) = match self.series {
            Series::Arm64 => (&["-accel tcg -machine virt -cpu neoverse-n1"], "ttyAMA0", &[]),
            _ if qemu::has_kvm() => (&["-accel kvm -cpu host"], "ttyS0", &CABLES),
            _ => (&EMULATION, "ttyS0", &CABLES),
        };
        let read = |name| fs::read_to_string(scratch.path().join(name)).unwrap_or_default();
        for accelerator in accelerators {
            let qemu = qemu::command(self.host, self.series)?
                .args(format!("{accelerator} {MACHINE} {}", cards(cables)).split_whitespace())
                .args(["-smp", self.cpus, "-initrd", "initramfs", "-append"])
                .arg(format!("console={console} {KERNEL_ARGUMENTS}"))
                .arg("-kernel")
                .arg(&self.kernel.image);
            eprintln!(
                "Booting Linux {} with {accelerator} -smp {}",
                self.kernel.release, self.cpus
            );
            show_output(qemu.into())?;
            if !read("console").contains(STALE_BREAKPOINT) {
                break;
            }
            eprintln!("The guest's kernel ran into its own breakpoint; booting it again");
        }
        let console = || format!("the guest did not finish; its console:\n{}", read("console"));
        read("code").trim().parse().ok().with_context(console)
    }
}

/// QEMU's arguments for these pairs of cards.
fn cards(cables: &[[&str; 2]]) -> String {
    let card = |(number, model): (usize, &&str)| {
        let hub = number / 2;
        format!(
            "-netdev hubport,id=eth{number},hubid={hub} -device {model},netdev=eth{number},romfile= "
        )
    };
    cables.iter().flatten().enumerate().map(card).collect()
}

/// Passes whole lines on, so that guests that run side by side do not garble each other's.
fn show_output(mut qemu: Command) -> Result<()> {
    // At the end of its input QEMU closes the port, and the guest's next write would block.
    let (input, _kept_open) = io::pipe()?;
    let mut qemu = qemu.stdin(input).stdout(Stdio::piped()).spawn()?;
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        println!("{}", String::from_utf8_lossy(&line?));
    }
    qemu.wait()?;
    Ok(())
}

/// `cargo xtask vm`
pub fn run(host: &Host, series: Series, cpus: &str, with: &[PathBuf], command: &str) -> Result<u8> {
    ensure!(series != Series::Arm64, "an Arm guest runs only `cargo xtask test --kernel arm64`");
    let built = host.build(&[])?;
    let guest = Guest { cpus, ..Guest::new(host, series)? };
    guest.files.program(built.program("ratelimit")?, Path::new("ratelimit"))?;
    for file in with {
        let name = file.file_name().context("--with takes a file")?;
        match file.is_file() && host.find(std::path::absolute(file)?).is_err() {
            true => guest.files.file(&file.canonicalize()?, name)?,
            false => guest.files.program(&file.canonicalize().unwrap_or(file.clone()), name)?,
        }
    }
    guest.run(command)
}
