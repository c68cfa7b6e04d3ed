//! Sends requests to the daemon and reads its replies.

use std::{
    fmt,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use socket2::{Domain, SockAddr, Socket, Type};

use super::{
    protocol::{self, MAX_REQUEST, Reply, Request},
    wrong_usage,
};
use crate::paths::Instance;

#[derive(Clone)]
pub struct Client {
    instance: Instance,
}

pub struct Conversation {
    stream: BufReader<UnixStream>,
    timeout: Duration,
}

/// The error of a request that no daemon answered.
#[derive(Debug)]
pub enum Unreachable {
    NotRunning(Instance),
    Silent(Duration),
    /// The daemon exited between the request and the reply.
    Ended,
}

impl Client {
    pub fn new(instance: &Instance) -> Self {
        Self { instance: instance.clone() }
    }

    /// `T` must be the type that the daemon answers `request` with.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.begin(request)?.reply()
    }

    /// Sends a request that has several replies.
    pub fn begin(&self, request: &Request) -> Result<Conversation> {
        let line = protocol::line(request)?;
        if line.len() > MAX_REQUEST {
            return Err(wrong_usage("too many sources for one command; put them in a list file"));
        }
        let timeout = Duration::from_secs(match request {
            Request::Status | Request::Detach(_) => 5,
            Request::Overview(_) | Request::Top { .. } => 60,
            Request::Reload(_) | Request::ReloadAcceptShrunk(_) => 300,
            _ => 30,
        });
        let mut stream = self.connect(timeout)?;
        stream.set_read_timeout(Some(timeout))?;
        // A daemon that refuses the caller sends the reason and closes the socket. So the reply is
        // worth reading even if the write fails.
        stream.write_all(&line).ok();
        Ok(Conversation { stream: BufReader::new(stream), timeout })
    }

    fn connect(&self, timeout: Duration) -> Result<UnixStream> {
        let path = self.instance.socket();
        let connect = || -> io::Result<_> {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            // The write timeout also applies to `connect`, which blocks when a hung daemon's
            // backlog is full.
            socket.set_write_timeout(Some(timeout))?;
            socket.connect(&SockAddr::unix(&path)?)?;
            Ok(socket.into())
        };
        connect().or_else(|error| match error.kind() {
            ErrorKind::WouldBlock => bail!(Unreachable::Silent(timeout)),
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                bail!(Unreachable::NotRunning(self.instance.clone()))
            }
            ErrorKind::PermissionDenied => bail!(protocol::NOT_PERMITTED),
            _ => Err(error).with_context(|| format!("cannot connect to {}", path.display())),
        })
    }
}

impl Conversation {
    pub fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut reply = Vec::new();
        match self.stream.read_until(b'\n', &mut reply) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!(Unreachable::Silent(self.timeout))
            }
            _ if !reply.ends_with(b"\n") => bail!(Unreachable::Ended),
            _ => serde_json::from_slice::<Reply<T>>(&reply)
                .context("the daemon is of another version; restart it")?
                .into_result(),
        }
    }

    /// Reads the raw bytes that the last reply announced.
    pub fn bytes(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).map_err(|_| Unreachable::Ended)?;
        Ok(bytes)
    }

    /// Asks the daemon to send its last reply. If the daemon is gone, the next read reports that.
    pub fn request_end(&self) {
        self.stream.get_ref().shutdown(Shutdown::Write).ok();
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNKNOWN: &str = "a change may or may not take effect, so look at `list`";
        match self {
            Self::NotRunning(instance) => {
                write!(f, "no daemon is running; start one with {}", instance.command("run IFACE"))
            }
            Self::Silent(timeout) => {
                write!(f, "the daemon did not answer within {}s; {UNKNOWN}", timeout.as_secs())
            }
            Self::Ended => write!(f, "the daemon ended before it answered; {UNKNOWN}"),
        }
    }
}

impl std::error::Error for Unreachable {}
