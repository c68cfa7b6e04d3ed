//! The paths of an instance's socket, pins and stored state.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

pub const BPF_FS: &str = "/sys/fs/bpf";
pub const RUNTIME: &str = "/run/ratelimit";
pub const STATE: &str = "/var/lib/ratelimit";

/// The BPF file system refuses dots in names. An interface name never has a colon, so pins use that
/// instead.
pub mod pin_name {
    pub fn of(interface: &str) -> String {
        interface.replace('.', ":")
    }

    pub fn interface(pin: &str) -> String {
        pin.replace(':', ".")
    }
}

/// The name of one of the limiters on a host. It is safe as a file name, even in the BPF file
/// system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance(String);

impl Instance {
    pub const DEFAULT: &str = "default";
    /// Keeps the socket's path within `sun_path`.
    const MAX_LENGTH: usize = 64;

    pub fn socket(&self) -> PathBuf {
        Path::new(RUNTIME).join(format!("{self}.sock"))
    }

    pub fn lock(&self) -> PathBuf {
        Path::new(RUNTIME).join(format!("{self}.lock"))
    }

    /// The parent of every instance's pin folder.
    pub fn all_pins() -> PathBuf {
        Path::new(BPF_FS).join("ratelimit")
    }

    pub fn pins(&self) -> PathBuf {
        Self::all_pins().join(&self.0)
    }

    pub fn links(&self) -> PathBuf {
        self.pins().join("links")
    }

    /// The folder of the TC program's links. Older releases take all in [`Self::links`] for XDP's.
    pub fn hooks(&self) -> PathBuf {
        self.pins().join("hooks")
    }

    /// The folder of all that outlasts a reboot.
    pub fn state(&self) -> PathBuf {
        Path::new(STATE).join(&self.0)
    }

    /// The file of changes made from the command line.
    pub fn changes(&self) -> PathBuf {
        self.state().join("changes.json")
    }

    /// The folder of the last good copies of list files.
    pub fn list_copies(&self) -> PathBuf {
        self.state().join("lists")
    }

    /// The file of the host's last known gateways. Deny lists keep sparing them while it has none.
    pub fn last_gateways(&self) -> PathBuf {
        self.list_copies().join("gateways.json")
    }

    /// The folder in which fail2ban leaves its bans for the daemon.
    pub fn spool(&self) -> PathBuf {
        self.state().join("spool")
    }

    /// The folder of the fleet's last known entries.
    pub fn fleet(&self) -> PathBuf {
        self.state().join("fleet")
    }

    /// `command` as the user would type it for this instance, in backticks.
    pub fn command(&self, command: &str) -> String {
        match self.0.as_str() {
            Self::DEFAULT => format!("`ratelimit {command}`"),
            name => format!("`ratelimit --instance {name} {command}`"),
        }
    }
}

impl FromStr for Instance {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if (1..=Self::MAX_LENGTH).contains(&name.len()) && name.chars().all(allowed) {
            Ok(Self(name.to_owned()))
        } else {
            Err(format!("use 1 to {} letters, digits, `-` or `_`", Self::MAX_LENGTH))
        }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for name in ["", "..", "a/b", "a.b", "a b", &"x".repeat(65)] {
            assert!(name.parse::<Instance>().is_err(), "{name:?}");
        }
        let instance: Instance = "edge-1".parse().unwrap();
        assert_eq!(instance.socket(), Path::new("/run/ratelimit/edge-1.sock"));
    }
}
