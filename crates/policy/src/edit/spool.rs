//! The lines that fail2ban appends to the spool file.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Error, Result, bail, ensure};

use crate::{
    clock::{self, Moment},
    model::{Access, AddressSet, EntryKey},
    store::{Changes, check_count},
    value::{Source, Tag, quoted},
};

#[derive(Clone, Debug, PartialEq)]
pub enum SpoolLine {
    /// `deny SOURCE START SECONDS TAG`. The expiry is by the wall clock, since the line may wait
    /// across a reboot. `None` is permanent.
    Deny(EntryKey, Option<SystemTime>),
    /// `unset SOURCE TAG`.
    Unset(EntryKey),
    /// `flush TAG`.
    Flush(Tag),
}

impl SpoolLine {
    /// Applying a line twice gives the same result as applying it once.
    pub fn apply(&self, changes: &mut Changes, now: Moment, wall: SystemTime) -> Result<()> {
        match self {
            Self::Deny(key, expiry) => {
                let left = expiry.map(|it| it.duration_since(wall).unwrap_or_default());
                if left == Some(Duration::ZERO) {
                    changes.entries.remove(key);
                    return Ok(());
                }
                if !changes.entries.contains_key(key) {
                    check_count(changes.count() + 1)?;
                }
                let after = |left| Moment(now.0.saturating_add(clock::nanos(left)));
                changes.put_entry(key.clone(), left.map_or(Moment::NEVER, after));
            }
            Self::Unset(key) => _ = changes.entries.remove(key),
            Self::Flush(tag) => changes.entries.retain(|key, _| key.tag.as_ref() != Some(tag)),
        }
        Ok(())
    }
}

impl FromStr for SpoolLine {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let key = |source: &str, tag: &str| -> Result<_> {
            Ok(EntryKey { source: source.parse()?, access: Access::Deny, tag: Some(tag.parse()?) })
        };
        // The tag comes last, since it may hold spaces.
        let words = |count| line.trim().splitn(count, ' ').collect::<Vec<_>>();
        if let ["deny", source, start, seconds, tag] = words(5)[..] {
            let key = key(source, tag)?;
            let set = AddressSet::from_iter::<[Source; 1]>([key.source]);
            ensure!(!set.covers_most_of_internet(), "{source} is most of the public internet");
            Ok(Self::Deny(key, expiry(start, seconds)?))
        } else if let ["unset", source, tag] = words(3)[..] {
            Ok(Self::Unset(key(source, tag)?))
        } else if let ["flush", tag] = words(2)[..] {
            Ok(Self::Flush(tag.parse()?))
        } else {
            bail!("{} is none of deny, unset and flush", quoted(line))
        }
    }
}

/// `start` is a Unix time. fail2ban gives a permanent ban -1 seconds.
fn expiry(start: &str, seconds: &str) -> Result<Option<SystemTime>> {
    if seconds.parse().is_ok_and(|seconds: f64| seconds < 0.0) {
        return Ok(None);
    }
    let duration = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let end = || UNIX_EPOCH.checked_add(duration(start)?)?.checked_add(duration(seconds)?);
    let invalid = || format!("{} and {} are not times in seconds", quoted(start), quoted(seconds));
    end().map(Some).with_context(invalid)
}

impl fmt::Display for SpoolLine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Deny(key, _) => key.fmt(f),
            Self::Unset(key) => write!(f, "removed {key}"),
            Self::Flush(tag) => write!(f, "removed all entries with tag {tag}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use ratelimit_testing::{assert_refused, parsed};

    use super::*;

    #[test]
    fn lines_apply_in_order_with_the_time_that_is_left() {
        let (mut changes, now) = (Changes::default(), Moment(5));
        for line in [
            "deny 192.0.2.1 900.5 600 a",
            "deny 192.0.2.1 900 -1 b c",
            "deny 192.0.2.2 100 600 a",
            "deny 192.0.2.3 900 600 a",
            "unset 192.0.2.3 a",
            "deny 192.0.2.4 900 600 d",
            "flush d",
        ] {
            let wall = UNIX_EPOCH + Duration::from_secs(1000);
            parsed::<SpoolLine>(line).apply(&mut changes, now, wall).unwrap();
        }
        let entries: Vec<_> =
            changes.entries(now).map(|(key, end)| (key.to_string(), end)).collect();
        assert_eq!(
            entries,
            [
                ("deny 192.0.2.1 (tag a)".into(), Moment(500_500_000_005)),
                ("deny 192.0.2.1 (tag b c)".into(), Moment::NEVER)
            ]
        );
    }

    #[test]
    fn bad_lines_are_refused() {
        for (line, cause) in [
            ("deny 192.0.2.1 a", "none of"),
            ("deny alice 1 1 a", "not an address"),
            ("deny 192.0.2.1 1e300 NaN a", "not times"),
            ("deny 0.0.0.0/0 1 1 a", "most of the public internet"),
        ] {
            assert_refused(line.parse::<SpoolLine>(), &[cause]);
        }
    }
}
