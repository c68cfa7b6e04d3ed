//! The daemon's end of one client's connection.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ratelimit_api::control::protocol::{self, Answer, MAX_REQUEST, Reply, Request};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    /// `None` after a reply was cut off, since the client could not parse anything that follows.
    stream: Option<UnixStream>,
}

const GONE: &str = "the client has stopped reading";

impl Connection {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self { stream: Some(stream) }
    }

    pub(super) async fn receive(&mut self) -> Result<Request> {
        let (stream, mut line) = (self.stream.as_mut().context(GONE)?, Vec::new());
        // A small buffer, since there can be many clients.
        let mut reader = BufReader::with_capacity(1024, stream.take(MAX_REQUEST as u64 + 1));
        timeout(REQUEST_TIMEOUT, reader.read_until(b'\n', &mut line))
            .await
            .map_err(|_| anyhow!("no request arrived within {}s", REQUEST_TIMEOUT.as_secs()))??;
        ensure!(line.len() <= MAX_REQUEST, "the request is longer than {MAX_REQUEST} bytes");
        serde_json::from_slice(&line)
            .context("the daemon does not understand the request; restart it if it was upgraded")
    }

    /// Sends a reply, followed by the raw `bytes` that it announces.
    pub async fn send(&mut self, reply: Result<impl Serialize>, bytes: &[u8]) -> Result<()> {
        let mut message = protocol::line(&Reply::from(reply))?;
        message.extend(bytes);
        let mut stream = self.stream.take().context(GONE)?;
        timeout(REPLY_TIMEOUT, stream.write_all(&message)).await.context(GONE)??;
        self.stream = Some(stream);
        Ok(())
    }

    /// Sends the last reply. It is no error if the client has gone.
    pub async fn finish(mut self, reply: Result<Answer>) {
        self.send(reply, &[]).await.ok();
    }

    /// Waits until the client closes its sending side, or dies.
    pub async fn end_requested(&mut self) {
        if let Some(stream) = &mut self.stream {
            stream.read_u8().await.ok();
        }
    }
}
