//! Tells systemd what the daemon is doing. Without systemd this does nothing.

use sd_notify::NotifyState;
use tracing::warn;

pub fn notify(states: &[NotifyState]) {
    sd_notify::notify(states).unwrap_or_else(|cause| warn!("cannot notify systemd: {cause}"));
}
