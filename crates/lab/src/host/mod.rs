//! A test host: a network namespace and a mount namespace, which only file descriptors keep alive.

mod mounts;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{io, panic, thread};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::{prctl, signal::Signal};
use nix::unistd::geteuid;

use crate::output_of;

/// A host with its own interfaces, `/sys`, BPF file system and `ratelimit` folders.
///
/// Clones are the same host. The kernel removes it with its last clone and last process.
#[derive(Clone, Debug)]
pub struct Host(Arc<Namespaces>);

#[derive(Debug)]
struct Namespaces {
    net: File,
    mount: File,
}

impl Host {
    pub fn new() -> Result<Self> {
        ensure!(geteuid().is_root(), "making network namespaces needs root: run this with sudo");
        let host = Self(Arc::new(on_new_thread(Namespaces::create)?));
        // A new namespace inherits these from the machine.
        for setting in ["all/rp_filter", "default/rp_filter", "all/forwarding"] {
            host.write(format!("/proc/sys/net/ipv4/conf/{setting}"), "0")?;
        }
        host.ip("link set lo up")?;
        Ok(host)
    }

    /// Runs `work` on a thread inside the host. Sockets that it opens stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_new_thread(|| {
            // Threads that share a root folder cannot change mount namespace.
            unshare(CloneFlags::CLONE_FS)?;
            self.0.enter().context("cannot enter the test host")?;
            work()
        })
    }

    /// A command that runs inside the host, and is killed when the thread that starts it ends.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let namespaces = Arc::clone(&self.0);
        let prepare = move || -> io::Result<()> {
            namespaces.enter()?;
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        };
        let mut command = Command::new(program);
        // SAFETY: between fork and exec, `prepare` only makes system calls.
        unsafe { command.pre_exec(prepare) };
        command
    }

    /// Runs each line of `script` as the arguments of `ip`, and returns what they print.
    pub fn ip(&self, script: &str) -> Result<String> {
        let run = |line: &str| output_of(self.command("ip").args(line.split_whitespace()));
        script.trim().lines().map(run).collect()
    }

    /// Writes a file as the host sees it. `/etc/ratelimit` is private and starts empty.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let (path, contents) = (path.as_ref(), contents.as_ref());
        self.run(|| Ok(fs::write(path, contents)?))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Reads a file as the host sees it.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<String> {
        let path = path.as_ref();
        self.run(|| Ok(fs::read_to_string(path)?))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// A path by which `ip` can name the host's network namespace.
    pub fn net_path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.net.as_raw_fd())
    }
}

impl Namespaces {
    /// Moves the calling thread into new namespaces.
    fn create() -> Result<Self> {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).context(
            "cannot make namespaces: that needs CAP_SYS_ADMIN (in a container, --privileged)",
        )?;
        mounts::make_private().context("cannot mount the test host's file systems")?;
        Ok(Self {
            net: File::open("/proc/thread-self/ns/net")?,
            mount: File::open("/proc/thread-self/ns/mnt")?,
        })
    }

    /// Keeps the working folder, which `setns` resets. Allocates nothing, so it may follow a fork.
    fn enter(&self) -> nix::Result<()> {
        let mut folder = [0; libc::PATH_MAX as usize];
        // SAFETY: the length is that of the buffer. A failure leaves the buffer an empty string.
        unsafe { libc::getcwd(folder.as_mut_ptr(), folder.len()) };
        setns(&self.net, CloneFlags::CLONE_NEWNET)?;
        setns(&self.mount, CloneFlags::CLONE_NEWNS)?;
        // SAFETY: `folder` ends in a zero byte.
        match Errno::result(unsafe { libc::chdir(folder.as_ptr()) }) {
            Ok(_) | Err(Errno::ENOENT) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Namespaces belong to threads, so the caller's own stay as they are.
fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|why| panic::resume_unwind(why))
}
