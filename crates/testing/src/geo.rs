//! Writes small databases in MaxMind's format.

use ipnet::IpNet;

const STRING: u8 = 2;
const UINT16: u8 = 5;
const UINT32: u8 = 6;
const MAP: u8 = 7;
/// An empty array and a 64-bit zero. Both have a second byte for their type.
const EMPTY_ARRAY: [u8; 2] = [0, 4];
const UINT64_ZERO: [u8; 2] = [0, 2];

#[derive(Clone, Copy)]
enum Branch {
    Empty,
    Node(usize),
    Record(usize),
}

/// A database of `networks`, which must not overlap. Each has a country code, such as `"SE"`, or
/// an autonomous system and its name, such as `"AS64500 Example Net"`.
pub fn geo_database(networks: &[(&str, &str)]) -> Vec<u8> {
    let (mut nodes, mut records) = (vec![[Branch::Empty; 2]], Vec::new());
    for (network, what) in networks {
        // IPv4 lies in the first /96 of the IPv6 tree.
        let (bits, length) = match network.parse().unwrap() {
            IpNet::V4(net) => (net.addr().to_bits().into(), net.prefix_len() + 96),
            IpNet::V6(net) => (net.addr().to_bits(), net.prefix_len()),
        };
        let side = |depth: u8| usize::from(bits >> (127 - depth) & 1 == 1);
        let mut at = 0;
        for depth in 0..length - 1 {
            at = match nodes[at][side(depth)] {
                Branch::Node(next) => next,
                _ => {
                    nodes[at][side(depth)] = Branch::Node(nodes.len());
                    nodes.push([Branch::Empty; 2]);
                    nodes.len() - 1
                }
            };
        }
        nodes[at][side(length - 1)] = Branch::Record(records.len());
        records.extend(record(what));
    }
    let pointer = |branch: &Branch| match *branch {
        Branch::Empty => nodes.len(),
        Branch::Node(next) => next,
        Branch::Record(offset) => nodes.len() + 16 + offset,
    };
    let tree = nodes.iter().flatten().flat_map(|branch| (pointer(branch) as u32).to_be_bytes());
    let metadata = map(&[
        ("binary_format_major_version", value(UINT16, &[2])),
        ("binary_format_minor_version", value(UINT16, &[])),
        ("build_epoch", UINT64_ZERO.into()),
        ("database_type", value(STRING, b"Test")),
        ("description", map(&[])),
        ("ip_version", value(UINT16, &[6])),
        ("languages", EMPTY_ARRAY.into()),
        ("node_count", value(UINT32, &(nodes.len() as u32).to_be_bytes())),
        ("record_size", value(UINT16, &[32])),
    ]);
    [tree.collect(), vec![0; 16], records, b"\xab\xcd\xefMaxMind.com".into(), metadata].concat()
}

fn record(what: &str) -> Vec<u8> {
    let Some((asn, name)) = what.strip_prefix("AS").and_then(|rest| rest.split_once(' ')) else {
        return map(&[("country", map(&[("iso_code", value(STRING, what.as_bytes()))]))]);
    };
    map(&[
        ("autonomous_system_number", value(UINT32, &asn.parse::<u32>().unwrap().to_be_bytes())),
        ("autonomous_system_organization", value(STRING, name.as_bytes())),
    ])
}

fn value(kind: u8, bytes: &[u8]) -> Vec<u8> {
    let head = match u8::try_from(bytes.len()).unwrap() {
        short @ ..29 => vec![kind << 5 | short],
        long => vec![kind << 5 | 29, long - 29],
    };
    [&head, bytes].concat()
}

fn map(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = vec![MAP << 5 | members.len() as u8];
    for (key, member) in members {
        bytes.extend(value(STRING, key.as_bytes()));
        bytes.extend(member);
    }
    bytes
}
