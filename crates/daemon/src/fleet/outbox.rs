//! The queue of this host's bans that are still to be sent to the server.

use std::collections::BTreeMap;

use ratelimit_common::time::SECOND;
use ratelimit_policy::{clock::Moment, value::Source};

use super::{
    record::{Body, Edit, FleetKey, SharedBan},
    replica::Replica,
};

pub const BANS_PER_SECOND: usize = 100;
/// For the whole fleet. The kernel's default table has room for these and a host's own bans.
pub const MAX_SHARED_BANS: usize = 10_000;
pub const MAX_WAITING: usize = 1_000;

#[derive(Default)]
pub struct Outbox {
    waiting: BTreeMap<Source, (SharedBan, Moment)>,
    second_ends: Moment,
    sent_this_second: usize,
    /// How many bans apply on this host only, because the queue or the fleet was full.
    pub left_out: u64,
}

impl Outbox {
    pub fn add(&mut self, source: Source, ban: SharedBan, until: Moment) {
        if self.waiting.len() < MAX_WAITING || self.waiting.contains_key(&source) {
            self.waiting.insert(source, (ban, until));
        } else {
            self.left_out += 1;
        }
    }

    /// The bans that may be sent now. They stay queued until [`Outbox::sent`].
    pub fn due(&mut self, replica: &Replica, now: Moment) -> Vec<Edit> {
        let shared_until = |source: Source| {
            let record =
                replica.records.get(&FleetKey::Ban(source)).filter(|it| it.is_in_force(now));
            record.map_or(now, |it| Moment(it.until.0.saturating_add(SECOND)))
        };
        self.waiting.retain(|source, (_, until)| shared_until(*source) < *until);
        if self.waiting.is_empty() {
            return Vec::new();
        }
        let bans = replica.records.iter().take_while(|(key, _)| matches!(key, FleetKey::Ban(_)));
        let room = MAX_SHARED_BANS.saturating_sub(bans.filter(|it| it.1.is_in_force(now)).count());
        while self.waiting.len() > room {
            self.waiting.pop_last();
            self.left_out += 1;
        }
        if self.second_ends <= now {
            (self.second_ends, self.sent_this_second) = (Moment(now.0 + SECOND), 0);
        }
        let due = self.waiting.iter().take(BANS_PER_SECOND - self.sent_this_second);
        due.map(|(source, (ban, until))| Edit {
            key: FleetKey::Ban(*source),
            until: *until,
            body: Body::Ban(ban.clone().into()),
        })
        .collect()
    }

    pub fn sent(&mut self, edits: &[Edit]) {
        self.sent_this_second += edits.len();
        for edit in edits {
            if let FleetKey::Ban(source) = edit.key {
                self.waiting.remove(&source);
            }
        }
    }
}
