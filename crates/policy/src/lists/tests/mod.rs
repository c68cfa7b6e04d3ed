mod copies;
mod shapes;

use crate::model::AddressSet;

fn shown(set: &AddressSet) -> String {
    set.ranges().map(|range| range.to_string()).collect::<Vec<_>>().join(" ")
}
