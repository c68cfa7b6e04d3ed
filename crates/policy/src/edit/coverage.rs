//! Finds the entries that cover a source, for the notes that a command prints.

use std::collections::HashMap;

use ipnet::IpNet;

use crate::value::Source;

/// Descriptions of entries, by their network.
pub struct Coverage(HashMap<IpNet, Vec<String>>);

impl Coverage {
    pub fn covering(&self, source: Source) -> impl Iterator<Item = &String> {
        std::iter::successors(Some(source.net()), IpNet::supernet)
            .filter_map(|net| self.0.get(&net))
            .flatten()
    }
}

impl FromIterator<(Source, String)> for Coverage {
    fn from_iter<I: IntoIterator<Item = (Source, String)>>(items: I) -> Self {
        let mut map: HashMap<_, Vec<_>> = HashMap::new();
        for (source, what) in items {
            map.entry(source.net()).or_default().push(what);
        }
        Self(map)
    }
}
