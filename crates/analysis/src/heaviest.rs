//! A table of bounded size. When it is full, it evicts its lightest entries.

use std::hash::Hash;

use foldhash::HashMap;

pub trait Weighted: Default {
    type Weight: Ord;

    fn weight(&self) -> Self::Weight;
}

pub struct Heaviest<K, V> {
    entries: HashMap<K, V>,
    capacity: usize,
    has_evicted: bool,
}

impl<K: Hash + Eq, V: Weighted> Heaviest<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: HashMap::default(), capacity, has_evicted: false }
    }

    pub fn entry(&mut self, key: K) -> &mut V {
        if self.entries.len() >= self.capacity && !self.entries.contains_key(&key) {
            self.keep(self.capacity / 4);
        }
        self.entries.entry(key).or_default()
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key)
    }

    pub fn has_evicted(&self) -> bool {
        self.has_evicted
    }

    pub fn into_entries(self) -> HashMap<K, V> {
        self.entries
    }

    fn keep(&mut self, count: usize) {
        // Removing entries one by one would leave tombstones, and the table would grow.
        let mut all: Vec<_> = self.entries.drain().collect();
        all.select_nth_unstable_by(count, |(_, a), (_, b)| b.weight().cmp(&a.weight()));
        all.truncate(count);
        self.entries.extend(all);
        self.has_evicted = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Weighted for u32 {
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
        assert!(!table.has_evicted());
        (100..10_000).for_each(|key| *table.entry(key) += 1);
        assert!(table.has_evicted());
        let entries = table.into_entries();
        assert!(entries.len() <= 100);
        assert_eq!(entries[&0], 2);
    }
}
