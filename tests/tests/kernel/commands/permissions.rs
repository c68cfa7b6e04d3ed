//! Other users cannot read or change what the daemon stores.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
};

use nix::sys::stat::{Mode, umask};
use ratelimit_tests::{Daemon, Testbed, eventually};

const STATE: &str = "/var/lib/ratelimit";

fn start(bed: &Testbed, mask: u32) -> Daemon {
    let mut command = bed.limiter().command("run eth0");
    let set_umask = move || {
        umask(Mode::from_bits_retain(mask));
        Ok(())
    };
    // SAFETY: `set_umask` only makes a system call.
    unsafe { command.pre_exec(set_umask) };
    bed.start_command(command)
}

/// `path` and all below it, with their modes.
fn modes(path: &Path) -> Vec<(PathBuf, u32)> {
    let below = fs::read_dir(path).into_iter().flatten().flat_map(|it| modes(&it.unwrap().path()));
    let own = path.metadata().map(|it| (path.to_owned(), it.permissions().mode() & 0o777));
    own.into_iter().chain(below).collect()
}

fn assert_private(bed: &Testbed) {
    let check = || {
        let all = [STATE, "/sys/fs/bpf/ratelimit"].map(|root| modes(root.as_ref())).concat();
        for name in ["changes.json", "lists", "fleet", "links"] {
            assert!(all.iter().any(|(path, _)| path.ends_with(name)), "no {name} in {all:?}");
        }
        for (path, mode) in all.iter().filter(|(path, _)| path.exists()) {
            assert_eq!(*mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
        }
        Ok(())
    };
    bed.server.run(check).unwrap();
}

#[test]
fn stored_state_is_private_under_any_umask_and_whatever_it_was_before() {
    for mask in [0, 0o777] {
        let bed = Testbed::new();
        bed.write_file("drop.txt", "203.0.113.7\n");
        bed.write_config("deny.files = ['drop.txt']\nfleet.url = 'unix:///run/ratelimit/absent'");
        let mut daemon = start(&bed, mask);
        bed.ok("deny 203.0.113.8");
        eventually("the fleet's folder", || {
            bed.server.run(|| Ok(Path::new(STATE).join("default/fleet").exists())).unwrap()
        });
        assert_private(&bed);

        daemon.stop();
        let open_up = || {
            let mut folders = modes(STATE.as_ref()).into_iter().filter(|(path, _)| path.is_dir());
            Ok(folders
                .try_for_each(|it| fs::set_permissions(it.0, Permissions::from_mode(0o777)))?)
        };
        bed.server.run(open_up).unwrap();
        let _daemon = start(&bed, mask);
        assert_private(&bed);
    }
}
