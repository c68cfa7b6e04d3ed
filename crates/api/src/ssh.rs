//! The SSH connection that a command is typed over.

use std::{
    fs, iter,
    net::{IpAddr, SocketAddr},
    process,
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SshConnection {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

impl SshConnection {
    /// Reads `SSH_CONNECTION` from this process or its nearest ancestor that has it, since `sudo`
    /// and `su -` clear the environment.
    pub fn of_this_process() -> Option<Self> {
        iter::successors(Some(process::id()), |&pid| parent(pid)).find_map(|pid| {
            let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
            String::from_utf8_lossy(&environment)
                .split('\0')
                .find_map(|variable| Self::parse(variable.strip_prefix("SSH_CONNECTION=")?))
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let mut end = || {
            // A link-local address comes with its zone.
            let address: IpAddr = words.next()?.split('%').next()?.parse().ok()?;
            Some(SocketAddr::new(address.to_canonical(), words.next()?.parse().ok()?))
        };
        Some(Self { client: end()?, server: end()? })
    }
}

fn parent(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_client_as_the_filter_sees_it() {
        for (text, client) in [
            ("203.0.113.7 50000 192.0.2.1 22", "203.0.113.7:50000"),
            ("::ffff:203.0.113.7 50000 ::ffff:192.0.2.1 22", "203.0.113.7:50000"),
            ("fe80::1%eth0 50000 fe80::2%eth0 22", "[fe80::1]:50000"),
        ] {
            assert_eq!(SshConnection::parse(text).unwrap().client, client.parse().unwrap());
        }
        assert_eq!(SshConnection::parse("203.0.113.7"), None);
    }
}
