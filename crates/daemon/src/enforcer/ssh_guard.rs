//! Refuses a change that would cut the SSH connection that it is typed over.

use anyhow::{Result, bail};
use ratelimit_api::{control::SshGuard, ssh::SshConnection};
use ratelimit_dataplane::kernel::{Block, Filter, PreparedPolicy};

/// If `before` blocks the caller too, the caller must be connected through an interface that has
/// no filter. The change is then harmless.
pub fn check(
    SshGuard(connection): SshGuard,
    before: Option<&Filter>,
    after: &PreparedPolicy,
) -> Result<()> {
    let Some(SshConnection { client, server }) = connection else { return Ok(()) };
    let cause = match after.blocks_tcp(client, server)? {
        None => return Ok(()),
        Some(Block::Denied) => "it would be denied".to_owned(),
        Some(Block::Rule(name)) => format!("rule {name} would drop it"),
    };
    if let Some(filter) = before
        && filter.blocks_tcp(client, server)?.is_some()
    {
        return Ok(());
    }
    bail!(
        "this would cut your own SSH connection from {}: {cause}; allow that address first, or add \
         --force",
        client.ip()
    )
}
