//! The running kernel's name. Vendors backport features, so it only explains a failure or
//! warns of one; what the kernel can do is found out by trying.

use std::{fmt, fs};

use nix::sys::utsname::uname;

/// A major and a minor version of mainline Linux.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Version(pub u32, pub u32);

/// From here on, PREEMPT_RT no longer runs only one receive thread at a time on each CPU.
const PREEMPTIBLE_RECEIVE: Version = Version(6, 18);

#[derive(Default)]
pub struct Release {
    /// As `uname -r` prints it.
    pub name: String,
    /// As `uname -v` prints it.
    pub build: String,
}

impl Release {
    pub fn running() -> Self {
        let Ok(names) = uname() else { return Self::default() };
        let [name, build] = [names.release(), names.version()].map(|it| it.display().to_string());
        Self { name, build }
    }

    pub fn is_before(&self, version: Version) -> bool {
        let parts = self.name.split(|c: char| !c.is_ascii_digit());
        let mut numbers = parts.map_while(|part| part.parse().ok());
        numbers.next().zip(numbers.next()).is_some_and(|(a, b)| Version(a, b) < version)
    }

    /// The options that the kernel was built with, if the distribution has installed them.
    pub fn configuration(&self) -> String {
        let name = &self.name;
        fs::read_to_string(format!("/boot/config-{name}"))
            .or_else(|_| fs::read_to_string(format!("/lib/modules/{name}/config")))
            .unwrap_or_default()
    }

    /// Whether one receive thread can interrupt another in the middle of an XDP program.
    pub fn receive_threads_preempt(&self, configuration: impl FnOnce() -> String) -> bool {
        self.build.split_whitespace().any(|word| word == "PREEMPT_RT")
            && !self.is_before(PREEMPTIBLE_RECEIVE)
            && !configuration().lines().any(|line| line == "CONFIG_PREEMPT_RT_NEEDS_BH_LOCK=y")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        let is_old = |name: &str| {
            Release { name: name.into(), ..Release::default() }.is_before(Version(5, 18))
        };
        assert!(["4.19.0-26-amd64", "5.4.0", "5.14.0-503.el9", "2.6.78"].into_iter().all(is_old));
        assert!(!["5.18.0", "6.1.0-18-cloud-amd64", "6.12-rc1", "10.0.1"].into_iter().any(is_old));
    }

    #[test]
    fn receive_threads_preempt_only_on_new_realtime_kernels_without_the_lock() {
        const UNSET: &str = "# CONFIG_PREEMPT_RT_NEEDS_BH_LOCK is not set\n";
        const SET: &str = "CONFIG_PREEMPT_RT=y\nCONFIG_PREEMPT_RT_NEEDS_BH_LOCK=y\n";
        for (name, build, configuration, expected) in [
            ("6.18.5-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.18.5-1", UNSET, true),
            ("7.0.1", "#1 SMP PREEMPT_RT Mon Apr 20", "", true),
            ("6.18.5-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.18.5-1", SET, false),
            ("6.12.9-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.12.9-1", "", false),
            ("6.18.5-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.18.5-1", "", false),
        ] {
            let release = Release { name: name.into(), build: build.into() };
            let preempt = release.receive_threads_preempt(|| configuration.into());
            assert_eq!(preempt, expected, "{name} {build}");
        }
    }
}
