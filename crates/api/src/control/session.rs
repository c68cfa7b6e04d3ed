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
use crate::capture::{CaptureReply, CaptureRequest, Captured};

pub struct CaptureSession {
    conversation: Conversation,
    reply: CaptureReply,
    interrupted: Arc<AtomicBool>,
}

impl CaptureSession {
    /// After this, the first SIGINT or SIGTERM ends the capture cleanly, and the second ends the
    /// process.
    pub fn catch_interrupts() -> Result<Arc<AtomicBool>> {
        let interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, interrupted.clone())?;
            flag::register(signal, interrupted.clone())?;
        }
        Ok(interrupted)
    }

    /// Returns when the program has started to copy packets.
    pub fn start(
        client: &Client,
        request: CaptureRequest,
        interrupted: Arc<AtomicBool>,
    ) -> Result<Self> {
        let mut conversation = client.begin(&Request::Capture(request))?;
        Ok(Self { reply: conversation.reply()?, conversation, interrupted })
    }

    /// Calls `progress` several times a second with the number of new packets.
    pub fn copy_to(
        mut self,
        mut output: impl Write,
        mut progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<Captured> {
        loop {
            let (count, bytes) = match self.reply {
                CaptureReply::Packets { count, bytes } => {
                    (count, self.conversation.bytes(bytes).map_err(broke_off)?)
                }
                CaptureReply::End(captured) => return Ok(captured),
            };
            let unread = match output.write_all(&bytes).and_then(|()| output.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => true,
                written => written.map(|()| false).context("cannot write the capture")?,
            };
            if progress(count).is_break() || unread || self.interrupted.load(Relaxed) {
                self.conversation.request_end();
            }
            self.reply = self.conversation.reply().map_err(broke_off)?;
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
