//! Asks an HTTP server on a lab host.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::Host;

#[derive(Debug)]
pub struct Page {
    pub code: u16,
    pub body: String,
}

impl Host {
    /// A TCP connection from this host to `address`, such as `127.0.0.1:9464`.
    pub fn connect(&self, address: &str) -> Result<TcpStream> {
        let stream = self.run(|| Ok(TcpStream::connect(address)?))?;
        stream.set_read_timeout(Some(Duration::from_secs(120)))?;
        Ok(stream)
    }

    /// Speaks HTTP/1.0, whose answers end with the connection.
    pub fn get(&self, address: &str, path: &str) -> Result<Page> {
        let (mut stream, mut answer) = (self.connect(address)?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no body")?;
        let code = head.split(' ').nth(1).context("the answer has no status")?.parse()?;
        Ok(Page { code, body: body.to_owned() })
    }
}
