//! A table of bounded size, which makes room by forgetting its lightest entries.

use std::hash::Hash;

use foldhash::HashMap;

pub trait Weighed: Default {
    type Weight: Ord;

    fn weight(&self) -> Self::Weight;
}

pub struct Heaviest<K, V> {
    entries: HashMap<K, V>,
    capacity: usize,
    has_forgotten: bool,
}

impl<K: Hash + Eq, V: Weighed> Heaviest<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: HashMap::default(), capacity, has_forgotten: false }
    }

    pub fn entry(&mut self, key: K) -> &mut V {
        if self.entries.len() >= self.capacity && !self.entries.contains_key(&key) {
            self.keep(self.capacity / 4);
        }
        self.entries.entry(key).or_default()
    }

    pub fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    pub fn into_entries(self) -> HashMap<K, V> {
        self.entries
    }

    fn keep(&mut self, count: usize) {
        // Emptying the table leaves no tombstones, for which it would grow.
        let mut all: Vec<_> = self.entries.drain().collect();
        all.select_nth_unstable_by(count, |(_, a), (_, b)| b.weight().cmp(&a.weight()));
        all.truncate(count);
        self.entries.extend(all);
        self.has_forgotten = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Weighed for u32 {
        type Weight = Self;

        fn weight(&self) -> Self {
            *self
        }
    }

    #[test]
    fn a_heavy_entry_outlasts_any_number_of_light_ones() {
        let mut table = Heaviest::<u32, u32>::new(100);
        *table.entry(0) += 2;
        (1..100).for_each(|key| *table.entry(key) += 1);
        assert!(!table.has_forgotten());
        (100..10_000).for_each(|key| *table.entry(key) += 1);
        assert!(table.has_forgotten());
        let entries = table.into_entries();
        assert!(entries.len() <= 100);
        assert_eq!(entries[&0], 2);
    }
}
