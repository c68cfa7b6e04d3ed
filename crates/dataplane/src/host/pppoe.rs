//! The kernel's PPPoE sessions.

use std::{collections::HashMap, fs};

use itertools::Itertools;

/// How many sessions each interface carries, by its name. Netlink does not tell.
pub fn sessions() -> HashMap<String, usize> {
    // The file exists only once the module is loaded.
    parse(&fs::read_to_string("/proc/net/pppoe").unwrap_or_default())
}

fn parse(table: &str) -> HashMap<String, usize> {
    table
        .lines()
        .skip(1)
        .filter_map(|row| row.split_whitespace().nth(2))
        .map(str::to_owned)
        .counts()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sessions_are_counted_by_interface() {
        let table = "Id       Address              Device
00000100 02:00:00:00:00:02     eth0
00000200 02:00:00:00:00:03     eth0
00000100 02:00:00:00:00:04 enp1s0.835
";
        assert_eq!(parse(table), [("eth0".into(), 2), ("enp1s0.835".into(), 1)].into());
    }
}
