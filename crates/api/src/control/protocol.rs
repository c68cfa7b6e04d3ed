//! The messages on the control socket.

use std::net::IpAddr;

use anyhow::{Result, anyhow};
use ratelimit_policy::edit::{AccessRequest, SetRequest, UnsetRequest};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{WrongUsage, wrong_usage};
use crate::{
    capture::CaptureRequest,
    report::{Ranking, Selection},
    ssh::SshConnection,
};

/// In bytes. That is enough for about 20,000 IPv6 networks in one command.
pub const MAX_REQUEST: usize = 1 << 20;

pub const NOT_PERMITTED: &str =
    "permission denied: only root and the daemon's `group` may use it; try `sudo`";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Stats,
    Top { by: Ranking, count: usize },
    Overview(Selection),
    List,
    Explain(IpAddr),
    Set(SetRequest),
    Access(AccessRequest, SshGuard),
    Unset(UnsetRequest, SshGuard),
    Reload(SshGuard),
    ReloadAcceptShrunk(SshGuard),
    Detach(Vec<String>),
    Capture(CaptureRequest),
    FleetReport,
    FleetSet(SetRequest),
    FleetAccess(AccessRequest, SshGuard),
    FleetUnset(UnsetRequest, SshGuard),
}

/// The SSH connection that a change must not cut.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SshGuard(pub Option<SshConnection>);

/// A report, already serialised as JSON.
pub type Answer = Box<RawValue>;

pub fn answer(report: impl Serialize) -> Result<Answer> {
    Ok(serde_json::value::to_raw_value(&report)?)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Done(T),
    WrongUsage(String),
    Failed(String),
}

impl<T> From<Result<T>> for Reply<T> {
    fn from(result: Result<T>) -> Self {
        match result {
            Ok(report) => Self::Done(report),
            Err(error) if error.is::<WrongUsage>() => Self::WrongUsage(format!("{error:#}")),
            Err(error) => Self::Failed(format!("{error:#}")),
        }
    }
}

impl<T> Reply<T> {
    pub fn into_result(self) -> Result<T> {
        match self {
            Self::Done(report) => Ok(report),
            Self::WrongUsage(message) => Err(wrong_usage(message)),
            Self::Failed(message) => Err(anyhow!(message)),
        }
    }
}

pub fn line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    Ok(bytes)
}
