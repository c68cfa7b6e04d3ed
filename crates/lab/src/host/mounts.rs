//! The file systems of a new mount namespace.

use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::mount::{MsFlags, mount};

const NONE: Option<&str> = None;
const PRIVATE_FOLDER: &str = "ratelimit";

/// Gives the calling thread's mount namespace its own copy of every place that the limiter uses.
pub(super) fn make_private() -> io::Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    // A sysfs shows the interfaces of the network namespace that mounted it.
    mount_new("sysfs", Path::new("/sys"), None)?;
    mount_new("bpf", Path::new("/sys/fs/bpf"), None)?;
    ["/etc", "/run", "/var/lib"].into_iter().map(Path::new).try_for_each(add_private_folder)
}

fn mount_new(kind: &str, target: &Path, options: Option<&str>) -> io::Result<()> {
    Ok(mount(Some(kind), target, Some(kind), MsFlags::empty(), options)?)
}

/// A mount point made in `parent` would stay behind on the real machine. So `parent` is covered by
/// a tmpfs, which gets the new folder and bind mounts of everything else.
fn add_private_folder(parent: &Path) -> io::Result<()> {
    let covered = File::open(parent)?;
    mount_new("tmpfs", parent, Some("mode=755"))?;
    for entry in fs::read_dir(format!("/proc/thread-self/fd/{}", covered.as_raw_fd()))? {
        let entry = entry?;
        if entry.file_name() != PRIVATE_FOLDER {
            match mirror(&entry, &parent.join(entry.file_name())) {
                Err(error) if error.kind() == ErrorKind::NotFound => {} // Removed meanwhile.
                result => result?,
            }
        }
    }
    fs::create_dir(parent.join(PRIVATE_FOLDER))
}

fn mirror(entry: &DirEntry, target: &Path) -> io::Result<()> {
    let kind = entry.file_type()?;
    if kind.is_symlink() {
        return symlink(fs::read_link(entry.path())?, target);
    }
    if kind.is_dir() { fs::create_dir(target) } else { fs::write(target, "") }?;
    Ok(mount(Some(&entry.path()), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}
