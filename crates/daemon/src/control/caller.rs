//! The credentials of a client, from the kernel.

use std::{fmt, fs, io, os::fd::AsRawFd};

use nix::unistd::{Gid, geteuid};
use tokio::net::UnixStream;

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    uid: u32,
    pid: i32,
    /// The user who logged in. `sudo` does not change it.
    login_uid: Option<u32>,
}

impl Caller {
    /// `None` unless the peer is root, the daemon's own user or a member of `group`.
    pub(super) fn admit(stream: &UnixStream, group: Option<Gid>) -> Option<Self> {
        let peer = stream.peer_cred().ok()?;
        let (uid, pid) = (peer.uid(), peer.pid().unwrap_or_default());
        let member = |group: Gid| {
            let group = group.as_raw();
            peer.gid() == group || supplementary_groups(stream).is_ok_and(|it| it.contains(&group))
        };
        (uid == 0 || uid == geteuid().as_raw() || group.is_some_and(member)).then(|| {
            let login = fs::read_to_string(format!("/proc/{pid}/loginuid")).unwrap_or_default();
            let login_uid = login.parse().ok().filter(|&login| login != u32::MAX && login != uid);
            Self { uid, pid, login_uid }
        })
    }
}

fn supplementary_groups(stream: &UnixStream) -> io::Result<Vec<libc::gid_t>> {
    const NGROUPS_MAX: usize = 65_536;
    let mut groups = vec![0; NGROUPS_MAX];
    let mut size = size_of_val(groups.as_slice()) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `groups`, which has that many.
    let result = unsafe {
        let buffer = groups.as_mut_ptr().cast();
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERGROUPS,
            buffer,
            &mut size,
        )
    };
    nix::Error::result(result)?;
    groups.truncate(size as usize / size_of::<libc::gid_t>());
    Ok(groups)
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "uid {}, pid {}", self.uid, self.pid)?;
        self.login_uid.map_or(Ok(()), |login| write!(f, ", logged in as uid {login}"))
    }
}
