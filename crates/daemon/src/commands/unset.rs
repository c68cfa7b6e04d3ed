//! What `unset` does about bans, on this host and in a fleet.

use anyhow::{Result, bail};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use ratelimit_policy::{
    edit::{UnsetOutcome, UnsetRequest},
    model::AddressSet,
    value::Source,
};

/// A ban that overlaps these addresses is lifted. Bans have no tag and apply in every rule, so a
/// request that names a tag or a rule lifts none.
pub fn ban_scope(request: &UnsetRequest) -> Option<AddressSet> {
    let everything = [IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())];
    match request {
        UnsetRequest::All => Some(everything.into_iter().collect()),
        UnsetRequest::Sources { sources, tag: None, rule: None } => {
            Some(sources.iter().copied().collect())
        }
        _ => None,
    }
}

/// Adds the `lifted` bans to `outcome`, and fails if nothing was removed at all.
pub fn conclude(
    request: &UnsetRequest,
    mut outcome: UnsetOutcome,
    lifted: &[Source],
) -> Result<UnsetOutcome> {
    let banned: AddressSet = lifted.iter().copied().collect();
    outcome.missing.retain(|it| !it.source.is_some_and(|source| banned.overlaps(source.into())));
    outcome.removed.extend(lifted.iter().map(|source| format!("the ban of {source}")));

    // A tool that removes its own tag must not fail because the entry has expired.
    let may_find_nothing = matches!(
        request,
        UnsetRequest::All | UnsetRequest::Tag(_) | UnsetRequest::Sources { tag: Some(_), .. }
    );
    if outcome.removed.is_empty() && !may_find_nothing {
        bail!("{outcome}");
    }
    Ok(outcome)
}
