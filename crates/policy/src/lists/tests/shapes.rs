use std::{
    io::{self, Read},
    net::Ipv4Addr,
    path::Path,
};

use proptest::prelude::*;
use ratelimit_testing::{assert_refused, parsed, seeded};

use super::{list, shown};
use crate::{
    config::Selection,
    lists::{
        collect::{Collector, List},
        format::read,
        guard::Guard,
    },
    model::{Access, HostFacts},
};

#[test]
fn every_shape_gives_the_same_addresses() {
    for text in [
        "192.0.2.0/25\n192.0.2.200\n2001:db8::1",
        "# Title\n\n192.0.2.0/25 ; SBL1\n192.0.2.200\t7\n// note\n2001:db8::1 - see 1.2.3\n",
        "\u{feff} 192.0.2.77/25# 10.0.0.1\r\n\r\n::ffff:192.0.2.200,DE\r\n\u{a0}2001:DB8::1\r\n",
        "# old Mac\r192.0.2.0/25\r192.0.2.200\r2001:db8::1\r",
        "192.0.2.0/26\n192.0.2.64/26\n192.0.2.9\n192.0.2.200\n192.0.2.200\n2001:db8::1/128",
        "A, B: C #1:192.0.2.0-192.0.2.127\n192.0.2.200 - 192.0.2.200\n2001:db8::1-2001:db8::1",
        "10.0.0.1 Ltd:192.0.2.0-192.0.2.127\n192.0.2.200 # x:10.0.0.1-10.0.0.2\n'2001:db8::1'",
        r#"{"cidr":"192.0.2.0\/25","id":1}
           {"ip":"192.0.2.200"}
           {"cidr":"2001:db8::1"}
           {"type":"metadata","records":3}"#,
        "create a hash:net family inet\nadd a 192.0.2.0/24 comment \"a nomatch b\"\n\
         add a 192.0.2.128/25 timeout 9 nomatch\nadd a 192.0.2.200\nadd b 2001:db8::1\n\
         add b 192.0.2.1 nomatch",
        "ipAddress,score\n192.0.2.0/25,1\n\"192.0.2.200\",2\n,\nipAddress,score\n2001:db8::1,3",
        "sep=;\nNote;Source IP\n\"a;b\";192.0.2.0/25\n;192.0.2.200\n10.0.0.1;2001:db8::1",
        "note,ip\n\"from\n10.0.0.1\n\n# \"\"x\",192.0.2.0/25\n5\" disk,192.0.2.200\n,2001:db8::1",
        "seen\tip\n1\t192.0.2.0/25\n\t192.0.2.200\n3\t2001:db8::1",
        "network,netmask\n192.0.2.0,255.255.255.128\n192.0.2.200,32\n2001:db8::1,",
    ] {
        let list = list(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(shown(&list.addresses), "192.0.2.0/25 192.0.2.200 2001:db8::1", "{text}");
        assert_eq!((list.counts.ipv4_addresses, list.counts.ipv6_ranges), (129, 1));
    }
}

#[test]
fn encodings_do_not_matter() {
    let utf16: Vec<_> = "\u{feff}192.0.2.1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [&utf16[..], b"192.0.2.1 # caf\xe9"] {
        assert_eq!(shown(&list(bytes).unwrap().addresses), "192.0.2.1");
    }
}

#[test]
fn only_comments_make_an_empty_list() {
    assert_eq!(list("; merged elsewhere\n").unwrap().counts.entries, 0);
    for text in ["", "\n \n", "\u{feff}", "Invalid address\n"] {
        assert_refused(list(text), &["list.txt:1: ", "no entries"]);
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_its_line() {
    for (line, cause) in [
        ("192.0.2.010", "leading zero"),
        ("x:192.000.002.001-192.000.002.009", "leading zero"),
        ("192.0.2.1192.0.2.2", "run together"),
        ("192.0.2.0/24192.0.2.2", "run together"),
        ("192.0.2.1 192.0.2.9", "one entry a line"),
        ("192.0.2.1,192.0.2.9", "one entry a line"),
        ("192.0.2.1;2001:db8::1", "one entry a line"),
        ("192.0.2.0 /24", "ADDRESS/LENGTH"),
        ("192.0.2.9-192.0.2.1", "lower address first"),
        ("192.0.2.1 - 9", "not an address"),
        ("192.0.2.1-", "not an address"),
        ("192.0.2.0/2", "cut off"),
        ("192.0.2", "not an address"),
        ("Your address 192.0.2.1 is blocked", "not an address"),
        ("<p>192.0.2.1</p>", "web page"),
        (r#"{"error":"too many requests"}"#, "error message"),
        ("add a 192.0.2.1,tcp:80", "not an address"),
        ("\x1f\u{8b}\x08\0", "unpack"),
        (&"1".repeat(70_000), "64 KiB"),
    ] {
        assert_refused(list(format!("# x\n::2\n{line}\n::3\n")), &["list.txt:3: ", cause]);
    }
    assert_refused(list("ip,note\n::1,\"open\n::2,b"), &["within quotes"]);
}

#[test]
fn reading_stops_at_the_limit() {
    let endless = b"::1\n::2\n::3\n".chain(io::repeat(b'\n'));
    let guard = Guard::new(&HostFacts::default());
    let collector = Collector::new(None, &guard, 2);
    assert_refused(
        read(endless, Path::new("a"), &Selection::default(), collector),
        &["a:3: ", "5 million"],
    );
}

#[test]
fn a_deny_file_spares_what_the_host_needs() {
    let host = HostFacts {
        addresses: vec![parsed("10.1.2.3"), parsed("2001:db8::5")],
        gateways: vec![parsed("192.0.2.1")],
        ..HostFacts::default()
    };
    let text = "0.0.0.0/8\n10.0.0.0/8\n10.1.2.4\n169.254.0.0/15\n192.0.2.0-192.0.2.1\n\
                2001:db8::/32\nfe80::1\n::/127\n";
    let guard = Guard::new(&host);
    let collector = Collector::new(Some(Access::Deny), &guard, 9);
    let List { addresses, counts } =
        read(text.as_bytes(), Path::new("a"), &Selection::default(), collector).unwrap();
    assert_eq!(shown(&addresses), "10.1.2.4 169.255.0.0/16 ::1");
    assert_eq!((counts.entries, counts.left_out, counts.ipv4_addresses), (8, 7, 65_537));
    assert_eq!(
        counts.left_out_details[..4],
        [
            "line 1: 0.0.0.0/8 left out: it is unspecified",
            "line 2: 10.0.0.0/8 left out: it covers this host's address 10.1.2.3",
            "line 4: 169.254.0.0/15 applies without link-local 169.254.0.0/16",
            "line 5: 192.0.2.0/31 left out: it covers this host's gateway 192.0.2.1",
        ]
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn in_an_ipset_the_longest_prefix_decides(
        entries in prop::collection::vec((any::<u8>(), 24..=32u32, any::<bool>()), 1..12),
    ) {
        let line = |&(host, length, nomatch): &(u8, u32, bool)| {
            format!("add s 255.255.255.{host}/{length}{}\n", if nomatch { " nomatch" } else { "" })
        };
        let set = list(entries.iter().map(line).collect::<String>()).unwrap().addresses;
        for host in 0..=255u8 {
            let decisive = (entries.iter())
                .filter(|(net, length, _)| u32::from(net ^ host) >> (32 - length) == 0)
                .max_by_key(|(_, length, nomatch)| (*length, *nomatch));
            let listed = set.contains(Ipv4Addr::new(255, 255, 255, host).into());
            prop_assert_eq!(listed, decisive.is_some_and(|entry| !entry.2));
        }
        prop_assert!(set.ipv4.windows(2).all(|pair| pair[0].1 + 1 < pair[1].0));
    }

    #[test]
    fn any_text_is_a_list_or_refused_with_a_line(
        text in "(192\\.0\\.2\\.1|::1|ip|add a |deny |comment|/24|[-–,;:#\"'{}=!\\\\\\[\\] \t\r\né9]){0,14}",
    ) {
        if let Err(error) = list(&text) {
            prop_assert!(error.to_string().starts_with("list.txt:"));
        }
    }
}
