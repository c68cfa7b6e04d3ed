//! Gathers the entries of one list into a set of addresses, whatever format they came in.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::{Counts, guard::Guard, nested::NestedSet};
use crate::model::{Access, AddressRange, AddressSet};

/// In all lists together.
pub const MAX_ENTRIES: usize = 5_000_000;
pub const TOO_MANY: &str =
    "the lists have more than 5 million entries together; use fewer or shorter ones";
const MAX_DETAILS: usize = 20;

pub struct List {
    pub addresses: AddressSet,
    pub counts: Counts,
}

impl List {
    pub fn new(addresses: AddressSet, mut counts: Counts) -> Self {
        counts.ipv4_addresses = addresses.ipv4_count();
        counts.ipv6_ranges = addresses.ipv6.len();
        Self { addresses, counts }
    }
}

/// What a file itself says about an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mark {
    #[default]
    None,
    /// As in `allow 192.0.2.1;`.
    Access(Access),
    /// As in `!192.0.2.1`.
    Exception,
}

impl Mark {
    pub fn or(self, other: Self) -> Self {
        if self == Self::None { other } else { self }
    }
}

pub struct Collector<'a> {
    /// `None` for the list of a rule.
    purpose: Option<Access>,
    guard: &'a Guard,
    /// How many entries it may take.
    room: usize,
    members: AddressSet,
    exceptions: AddressSet,
    ipsets: HashMap<String, NestedSet>,
    /// The entries that the guard left out.
    left_out: AddressSet,
    /// The access that the entries of a rule's list were marked with.
    marked: Option<Access>,
    /// How many entries were marked with the opposite of `purpose`.
    opposed: usize,
    counts: Counts,
}

impl<'a> Collector<'a> {
    /// `guard` applies only to a deny list.
    pub fn new(purpose: Option<Access>, guard: &'a Guard, room: usize) -> Self {
        Self {
            purpose,
            guard,
            room,
            members: AddressSet::default(),
            exceptions: AddressSet::default(),
            ipsets: HashMap::new(),
            left_out: AddressSet::default(),
            marked: None,
            opposed: 0,
            counts: Counts::default(),
        }
    }

    pub fn purpose(&self) -> Option<Access> {
        self.purpose
    }

    pub fn entries(&self) -> usize {
        self.counts.entries
    }

    /// An entry that is marked with the opposite of the list's purpose becomes an exception.
    pub fn add(&mut self, range: AddressRange, mark: Mark, line: Option<usize>) -> Result<()> {
        let is_exception = self.is_exception(mark)?;
        if self.admit(range, is_exception, line)? {
            if is_exception { &mut self.exceptions } else { &mut self.members }.push(range);
        }
        Ok(())
    }

    fn is_exception(&mut self, mark: Mark) -> Result<bool> {
        Ok(match (mark, self.purpose) {
            (Mark::Access(access), Some(purpose)) => {
                self.opposed += usize::from(access != purpose);
                access != purpose
            }
            (Mark::Access(access), None) => {
                ensure!(
                    *self.marked.get_or_insert(access) == access,
                    "the file both allows and denies, so it is unclear which entries the rule \
                     should match; split it"
                );
                false
            }
            _ => mark == Mark::Exception,
        })
    }

    /// ipset's `nomatch` is an exception only within its own set. `mark` is that of the set.
    pub fn add_to_ipset(
        &mut self,
        (set, mark): (&str, Mark),
        range: AddressRange,
        nomatch: bool,
        line: usize,
    ) -> Result<()> {
        if self.is_exception(mark)? {
            self.admit(range, true, Some(line))?;
            if !nomatch {
                self.exceptions.push(range);
            }
        } else if self.admit(range, nomatch, Some(line))? {
            self.ipsets.entry(set.to_owned()).or_default().add(range, nomatch);
        }
        Ok(())
    }

    /// Counts an entry. Returns false if the guard leaves all of it out.
    fn admit(
        &mut self,
        range: AddressRange,
        is_exception: bool,
        line: Option<usize>,
    ) -> Result<bool> {
        self.counts.entries += 1;
        self.counts.exceptions += usize::from(is_exception);
        ensure!(self.counts.entries <= self.room, TOO_MANY);
        if is_exception || self.purpose != Some(Access::Deny) {
            return Ok(true);
        }
        let Some(objection) = self.guard.objection(range) else { return Ok(true) };
        self.counts.left_out += 1;
        if self.counts.left_out <= MAX_DETAILS {
            let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
            self.counts.left_out_details.push(place + &objection.text);
        }
        if objection.whole {
            self.left_out.push(range);
        }
        Ok(!objection.whole)
    }

    /// Like [`Self::finish`], but refuses a file that cannot be meant for its purpose.
    pub fn finish_file(mut self) -> Result<List> {
        if let Some(purpose) = self.purpose
            && self.opposed > 0
            && self.counts.exceptions == self.counts.entries
        {
            let other = if purpose == Access::Deny { Access::Allow } else { Access::Deny };
            bail!("it is a list of addresses to {other}, but stands in [{purpose}]; move it");
        }
        ensure!(
            self.exceptions == AddressSet::default()
                || self.counts.exceptions < self.counts.entries,
            "all its entries are exceptions, as under a name such as \"ignore\", so it would list \
             nothing; rename the key or set"
        );
        let (left_out, purpose) = (std::mem::take(&mut self.left_out), self.purpose);
        let list = self.finish();
        if purpose == Some(Access::Deny) {
            refuse_most_of_internet(&list, &left_out)?;
        }
        Ok(list)
    }

    pub fn finish(self) -> List {
        let mut addresses = self.members;
        for set in self.ipsets.into_values() {
            set.addresses().ranges().for_each(|range| addresses.push(range));
        }
        if self.exceptions != AddressSet::default() {
            let mut nested = NestedSet::default();
            addresses.ranges().for_each(|range| nested.add(range, false));
            self.exceptions.ranges().for_each(|range| nested.add(range, true));
            addresses = nested.addresses();
        }
        addresses.normalize();
        if self.counts.left_out > 0 {
            Guard::trim(&mut addresses);
        }
        List::new(addresses, self.counts)
    }
}

/// Judges the file as it is written, so that the result is the same on every host.
fn refuse_most_of_internet(list: &List, left_out: &AddressSet) -> Result<()> {
    // A stray /0 among other entries never applies, and is no reason to go without the others.
    let has_others = list.addresses != AddressSet::default();
    let counts = |range: &AddressRange| !(has_others && range.is_whole_family());
    let covers_most = match left_out.ranges().any(|range| counts(&range)) {
        true => (list.addresses.ranges().chain(left_out.ranges().filter(counts)))
            .collect::<AddressSet>()
            .covers_most_of_internet(),
        false => list.addresses.covers_most_of_internet(),
    };
    ensure!(
        !covers_most,
        "it would deny most of the public internet; select rows, as in {{ path = \"FILE\", where = \
         {{ 3 = \"SE\" }} }}, or if that is meant, use it in `from_files` of a rule with action = \
         \"drop\""
    );
    Ok(())
}
