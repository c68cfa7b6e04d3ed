//! The client's side of a capture.

use std::{
    io::{ErrorKind, Write},
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Context, Error, Result, anyhow};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};

use super::{Client, Conversation, Request, Unreachable};
use crate::capture::{Captured, Order, Piece};

pub struct Session {
    conversation: Conversation,
    piece: Piece,
    interrupted: Arc<AtomicBool>,
}

impl Session {
    /// Makes the first SIGINT or SIGTERM end a capture in good order, and the second the process.
    pub fn catch_interrupts() -> Result<Arc<AtomicBool>> {
        let interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, interrupted.clone())?;
            flag::register(signal, interrupted.clone())?;
        }
        Ok(interrupted)
    }

    /// Returns once the program copies packets.
    pub fn start(client: &Client, order: Order, interrupted: Arc<AtomicBool>) -> Result<Self> {
        let mut conversation = client.begin(&Request::Capture(order))?;
        Ok(Self { piece: conversation.reply()?, conversation, interrupted })
    }

    /// Tells `progress` several times a second how many packets have come since.
    pub fn copy_to(
        mut self,
        mut output: impl Write,
        mut progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<Captured> {
        loop {
            let (count, bytes) = match self.piece {
                Piece::Packets { count, bytes } => {
                    (count, self.conversation.bytes(bytes).map_err(broke_off)?)
                }
                Piece::End(captured) => return Ok(captured),
            };
            let unread = match output.write_all(&bytes).and_then(|()| output.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => true,
                written => written.map(|()| false).context("cannot write the capture")?,
            };
            if progress(count).is_break() || unread || self.interrupted.load(Relaxed) {
                self.conversation.say_enough();
            }
            self.piece = self.conversation.reply().map_err(broke_off)?;
        }
    }
}

fn broke_off(error: Error) -> Error {
    if error.is::<Unreachable>() {
        return anyhow!(
            "the capture broke off: the daemon ended, or the output was not read for long"
        );
    }
    error
}
