//! Lists in the formats of their publishers.

use std::io::Write;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use ratelimit_testing::{assert_refused, parsed};

use super::{Site, list, shown};
use crate::lists::Occasion;

const ALL: &str = "192.0.2.0/25 192.0.2.200 2001:db8::/48";

/// What `text` denies, with `keys` beside its path in the configuration.
fn denied(text: &str, keys: &str) -> Result<String> {
    let mut site = Site::with(text);
    site.config = format!("deny.files = [{{ path = 'bad.txt', {keys} }}]");
    site.denied()
}

#[track_caller]
fn assert_all_deny(texts: &[&str], expected: &str) {
    for text in texts {
        for text in [text.to_string(), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))] {
            assert_eq!(
                denied(&text, "").map_err(|e| e.to_string()).as_deref(),
                Ok(expected),
                "{text}"
            );
        }
    }
}

#[test]
fn json_of_any_shape() {
    let long = format!(r#"["192.0.2.0/25",{}"2001:db8::/48"]"#, r#""192.0.2.200","#.repeat(9000));
    assert_all_deny(
        &[
            r#"["192.0.2.0\/25", "192.0.2.200", "2001:db8::/48"]"#,
            &long,
            r#"{"ok":false,"keys":{"rsa":"a:b/c"},"web":["192.0.2.0/25"],"api":["192.0.2.200"],
                "v6":["2001:db8::/48"],"domains":["*.example.com"],"version":"1.2.3.4"}"#,
            r#"{
              "creationTime": "2026-01-02T03:04:05.6",
              "prefixes": [{"ipv4Prefix": "192.0.2.0/25", "comment": "10.0.0.1"},
                           {"ip_prefix": "192.0.2.200/32", "network_border_group": "east-1"},
                           {"ipv6Prefix": "2001:db8::/48", "notes": ["10.0.0.2"]}]
            }"#,
            r#"[{"start":"192.0.2.0","end":"192.0.2.127"},{"value":"192.0.2.200"},
                {"network":"2001:db8::","prefix_length":48}]"#,
            r#"[{"prefix":"192.0.2.0/25","ip":"192.0.2.0","cidr":25,"parent":{"prefix":"192.0.0.0/8"}},
                {"ipv4":"192.0.2.200","ipv6":"2001:db8::/48"}]"#,
            r#"{"192.0.2.0/25":{"seen_by":"10.0.0.1"},"192.0.2.200":3,"2001:db8::/48":null}"#,
            r#"[["192.0.2.0","192.0.2.127","SE"],["192.0.2.200",7],["2001:db8::/48"]]"#,
            r#"{"elem":[{"range":["192.0.2.0","192.0.2.127"]},"192.0.2.200",
                        {"prefix":{"addr":"2001:db8::","len":48}}]}"#,
            "# joined\n[\n\"192.0.2.0/25\"\n]{\"ip\":\"192.0.2.200\",\"by\":\"10.0.0.1\"}\n2001:db8::/48",
        ],
        ALL,
    );
}

#[test]
fn tables_of_any_shape() {
    assert_all_deny(
        &[
            "IP report, May\nBy the helpdesk\n\nHits,Address\n1,192.0.2.0/25\n2,192.0.2.200\n\
             Subtotal,\n3,2001:db8::/48\nTotal,\nExported on 1 June",
            "Start\tEnd\tNetblock\tName\n192.0.2.0\t192.0.2.127\t25\tA, B\n\
             192.0.2.200\t192.0.2.200\t32\t\n2001:db8::\t2001:db8:0:ffff:ffff:ffff:ffff:ffff\t48",
            "# Start End\n192.0.2.0\t192.0.2.127\t25\tA, B\n192.0.2.200\t192.0.2.200\t32\n2001:db8::/48",
            "\"192.0.2.0\",\"192.0.2.127\",\"SE\"\n192.0.2.200;192.0.2.200;NO\n2001:db8::/48,SE",
            "Country blocks\nAs of May\n\n192.0.2.0,192.0.2.127,SE\n192.0.2.200,SE\n2001:db8::/48,NO",
            "n,ip\n1,192.0.2.0/25\n1,192.0.2.200\n1,2001:db8::/48\n3,Total",
            "Zeit;Angreifer\n1.2.2026;192.0.2.0/25\n2.2.2026;192.0.2.200\n3.2.2026;2001:db8::/48",
            "# seen,ip\n2026-01-01 10:00:00,192.0.2.0/25,443\nx|192.0.2.200\nSE,2001:db8::/48 # ::2",
            "firstIp,lastIp,cidr\n192.0.2.0,192.0.2.127,192.0.2.0/25\n,,192.0.2.200\n,,2001:db8::/48",
        ],
        ALL,
    );
}

#[test]
fn commands_of_other_programs() {
    let long =
        format!("define a = {{ 192.0.2.0/25, {}2001:db8::/48 }}", "192.0.2.200, ".repeat(9000));
    assert_all_deny(
        &[
            "deny 192.0.2.0/25; # 10.0.0.1\ndeny\t192.0.2.200;\n# deny ::2;\ndeny 2001:db8::/48;\nallow all;",
            "set_real_ip_from 192.0.2.0/25;\nset_real_ip_from 192.0.2.200;\nset_real_ip_from 2001:db8::/48;",
            "geo $bad {\n default 0;\n 192.0.2.0/25 1;\n 192.0.2.200 1;\n 2001:db8::/48 1;\n}",
            "<RequireAll>\nRequire all granted\nRequire not ip 192.0.2.0/25\nRequire not ip 192.0.2.200\n\
             Require not ip 2001:db8::/48\n</RequireAll>",
            "Order allow,deny\nDeny from 192.0.2.0/25\nDeny from 192.0.2.200\nDeny from 2001:db8::/48",
            "#!/usr/sbin/nft -f\nflush ruleset\ntable inet t {\n set a {\n  type ipv4_addr\n  flags constant, \
             interval\n  elements = { 192.0.2.0-192.0.2.127 timeout 1h, # 10.0.0.1\n   192.0.2.200 comment \
             \"10.0.0.2\" }\n }\n}\nadd element inet t b { 2001:db8::/48 }",
            "define BAD = {\n192.0.2.0/25,\n192.0.2.200,\n2001:db8::/48,\n}",
            &long,
            "table <bad> persist { 192.0.2.0/24 !192.0.2.128/25 192.0.2.200 2001:db8::/48 }",
            "/log info \"from 10.0.0.1\"\n/ip firewall address-list remove [find list=a]\n/ip firewall \
             address-list\n:do { add address=192.0.2.0/25 list=a} on-error={}\nadd comment=10.0.0.2 \
             list=a \\\n    address=192.0.2.200\nadd address=10.0.0.3 disabled=yes list=a\n\
             /ipv6 firewall address-list add list=a address=\"2001:db8::/48\"",
            "*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -s 192.0.2.0/25 -m comment --comment ::2 -j DROP\n\
             iptables -I INPUT -s 192.0.2.200 -j REJECT\nip route add blackhole 2001:db8::/48\nCOMMIT",
            "ExitNode 0A\nPublished 2026-01-01 10:00:00\nExitAddress 192.0.2.0/25 2026-01-01 11:00:00\n\
             ExitAddress 192.0.2.200 2026-01-01 11:00:00\nExitNode 0B\nExitAddress 2001:db8::/48",
            "ALL: 192.0.2.0/25\nALL: 192.0.2.200\nALL: 2001:db8::/48",
        ],
        ALL,
    );
}

#[test]
fn what_a_file_allows_is_never_denied() {
    assert_all_deny(
        &[
            "allow 192.0.2.128/25;\nallow 10.0.0.1; # x:10.0.0.2-10.0.0.3\ndeny 192.0.2.0/24;",
            "deny 192.0.2.0/25;\nallow 0.0.0.0/0;",
            "-A INPUT -s 192.0.2.128/25 -m comment --comment a -j ACCEPT\n-A INPUT -s 192.0.2.0/24 -j DROP",
            "define allowed = { 192.0.2.128/25 }\ndefine others = { 192.0.2.0/24 }",
            "add list=whitelist address=192.0.2.128/25\nadd list=a address=192.0.2.0/24",
            r#"{"allowList":["192.0.2.128/25"],"deny":["192.0.2.0/24"]}"#,
            r#"[{"cidr":"192.0.2.0/24","except":["192.0.2.128/25"]}]"#,
            r#"[{"ip":"192.0.2.128/25","action":"allow"},{"ip":"192.0.2.0/24"}]"#,
            "ip,action\n192.0.2.128/25,Allow\n192.0.2.0/24,block",
            "allow,192.0.2.128/26\n192.0.2.192/26,allow\n192.0.2.0/24",
            "192.0.2.0/25\nallow 10.0.0.1",
            "add whitelist 192.0.2.128/25\nadd a 192.0.2.0/24",
            "define WHITE_LIST = 192.0.2.128/25\ndefine not_allowed = 192.0.2.0/24",
            "ip,status\n192.0.2.128/25,allowed\n192.0.2.0/24,pass",
            "IP,Allow/Deny\n192.0.2.128/25,Allow\n192.0.2.0/24,Deny",
            "allowed_ip,blocked_ip\n192.0.2.128/26,\n192.0.2.192/26\n,192.0.2.0/24",
            "whitelist,blacklist\n192.0.2.128/25,\n,192.0.2.0/24",
            "ip,allowed,allowed_by\n192.0.2.128/25,yes\n192.0.2.0/24,no,::1",
            r#"[{"ip":"192.0.2.128/25","isWhitelisted":true},{"ip":"192.0.2.0/24","allow":false}]"#,
            "allow_ip 192.0.2.128/26\nignoreip = 192.0.2.192/26\nban_ip 192.0.2.0/24",
            "[allow]\nip = 192.0.2.128/26\nips = ['192.0.2.192/26']\n[other]\nip = 192.0.2.0/24",
            "-A IN -s 192.0.2.128/25 -j TRUSTED\n-A IN -s 192.0.2.0/24 -j BAD",
            "192.0.2.128/26 Allow office\n192.0.2.192/26,whitelisted\n192.0.2.0/24,pass",
            r#"[{"CidrBlock":"192.0.2.128/25","RuleAction":"allow"},{"CidrBlock":"192.0.2.0/24"}]"#,
            r#"[{"mode":"whitelist","configuration":{"value":"192.0.2.128/25"}},"192.0.2.0/24"]"#,
            r#"[{"name":"whitelist","elem":["192.0.2.128/25"]},{"elem":["192.0.2.0/24"]}]"#,
            r#"{"192.0.2.128/26":"allowed","192.0.2.192/26":{"type":"allow"},"192.0.2.0/24":1}"#,
            r#"{"added":["192.0.2.0/24"],"removed":["192.0.2.128/26"],"accept":["192.0.2.192/26"]}"#,
        ],
        "192.0.2.0/25",
    );
    assert_refused(denied("allow 192.0.2.1;", ""), &["addresses to allow", "[deny]"]);
    assert_refused(denied("allow 192.0.2.1;\ndeny all;", ""), &[":2: ", "every address"]);
    assert_refused(list("allow 192.0.2.1;\ndeny 192.0.2.2;"), &[":2: ", "both allows and denies"]);
    let mut site = Site::with("deny 192.0.2.128/25;\nallow 192.0.2.0/24;\ndeny all;");
    site.config = "allow.files = ['bad.txt']".into();
    assert_eq!(shown(&site.start().lists.allow[0]), "192.0.2.0/25");
}

#[test]
fn a_set_that_a_rule_allows_is_not_denied() {
    let sets = "set office { elements = { ::2 } }\nset bad { elements = { ::3 } }";
    for text in [
        &format!("{sets}\nip6 saddr @office accept\nip6 saddr @bad drop"),
        &format!("{sets}\nip6 saddr != @office drop"),
        "define office = ::2\ndefine bad = ::3\nip6 saddr $office accept",
        "table <office> { ::2 }\ntable <bad> { ::3 }\npass in from <office>",
    ] {
        assert_refused(denied(text, ""), &[":3: ", "allow the set \"office\"", "where"]);
        assert_eq!(denied(text, "where = { set = 'bad' }").unwrap(), "::3");
    }
    assert_all_deny(&[&format!("{sets}\nip6 saddr @bad drop\nct state new accept")], "::2/127");
}

#[test]
fn the_other_fields_of_a_record_may_hold_anything() {
    assert_all_deny(
        &[
            r#"{"ip":"::2","names":["::3","example.com"]}"#,
            r#"{"notes":["::3","see above"],"ips":["::2"]}"#,
            "agent,ip\n<script>,::2",
            "agent,ip\n${jndi},::2",
            "agent,ip,path\nx,::2,C:\\",
            "ip,len\n::2,60\n::2,1500",
        ],
        "::2",
    );
    let damaged = "[{\"ip\":\"::2\",\"names\":[\"::3\",\"a\"]},\n{\"ips\":[\"::4\",\"b\"]}]";
    assert_refused(denied(damaged, ""), &[":2: ", "\"b\""]);
}

#[test]
fn no_entry_is_left_out_silently() {
    assert_all_deny(
        &[
            "deny ::2; # C:\\\ndeny ::3;",
            "::2 # C:\\\n::3",
            "::2 C:\\\n::3",
            r#"{"notebooks":["::2"],"descendants":{"all_owned":["::3"]}}"#,
            r#"[{"category":"Optimize","ips":["::2"]},{"category":"Allow","ips":["::3"]}]"#,
            r#"[{"ip":"::2","trusted":true},{"ip":"::3","allowed_ports":"yes"}]"#,
            "x,::2,pass\nx,::3,fail",
        ],
        "::2/127",
    );
    let mut site = Site::with("ip,type\n::2,block\n::3,host\n::4,deny");
    site.config = "allow.files = ['bad.txt']".into();
    assert_eq!(shown(&site.start().lists.allow[0]), "::2/127");
    site.download("::2,drop\n::3\n::4,deny");
    assert_eq!(shown(&site.start().lists.allow[0]), "::2/127");
    site.download("Blocked IP\n::2\n::3\n::4");
    assert_refused(site.load(Occasion::Check).map(drop), &["a list of addresses to deny"]);
    site.download(r#"{"exempt":["::2"]}"#);
    assert_refused(site.load(Occasion::Check).map(drop), &["all its entries are exceptions"]);
}

#[test]
fn what_is_ambiguous_or_cut_off_is_refused() {
    for (text, line, cause) in [
        ("{\n\"a\": [\"192.0.2.1\",\n\"192.0.", 3, "cut off"),
        ("[\"192.0.2.1\",\n\"192.0.2.256\"]", 2, "192.0.2.256"),
        ("[\"192.0.2.1\",\n\"example.com\"\n]", 2, "example.com"),
        ("[{\"ip\":\"::1\"},\n{\"ip\":\"192.0.2\"}]", 2, "192.0.2"),
        ("[\"::1\",]", 1, "not valid JSON"),
        (r#"{"prefixes":[]}"#, 1, "no address"),
        (r#"{"message":"192.0.2.1"}"#, 1, "error message"),
        (r#"[{"src":"192.0.2.1","dst":"192.0.2.9"}]"#, 1, "two addresses"),
        (r#"[{"start":"192.0.2.0","count":256}]"#, 1, "one end"),
        (r#"[["192.0.2.1","192.0.2.9"]]"#, 1, "may or may not be a range"),
        ("{\"client\":\"192.0.2.1\",\n\"list\":[\"::1\"]}", 2, "of its own"),
        (&"[".repeat(500), 1, "recursion"),
        (&format!("[\"{}\"]", "a".repeat(70_000)), 1, "64 KiB"),
        ("192.0.2.1,198.51.100.9,tcp\n192.0.2.7,203.0.113.4,udp", 1, "may or may not"),
        ("192.0.2.0,255.255.255.255,x", 1, "may or may not"),
        ("ripencc|SE|ipv4|192.0.2.0|128|20260101", 1, "length or a count"),
        ("src_ip,dst_ip\n192.0.2.1,192.0.2.9", 2, "two addresses"),
        ("start,end\n192.0.2.0,192.0.2.9\n192.0.2.16,192.0", 3, "no last address"),
        ("ip,n\nhost.example,1\n192.0.2.1,2", 2, "host.example"),
        ("ip,n\n192.0.2.1,1\nnot known yet\n192.0.2.2,2", 3, "no address"),
        ("ip,n\n192.0.2.1,1\nsum.example,2", 3, "sum.example"),
        ("192.0.2\n192.0.2.0,192.0.2.127,SE", 1, "192.0.2"),
        ("Too many requests from\n192.0.2.1", 1, "not an address"),
        ("IP 192.0.2.1 is over its quota", 1, "not an address"),
        ("deny 192.0.2.1;\ndeny 192.0.2", 2, "192.0.2"),
        ("deny example.com;\ndeny 192.0.2.1;", 1, "example.com"),
        ("deny ip 192.0.2.0 0.0.0.255 any", 1, "second address"),
        ("deny 192.0.2.1;\n-- deny 192.0.2.2;", 2, "comment"),
        ("192.0.2.1\n-- removed, 192.0.2.2", 2, "comment"),
        ("deny 192.0.2.1 ; deny 192.0.2.2 ;", 1, "second address"),
        ("deny 192.0.2.1;\n192.0.2.2:80", 2, "port"),
        ("deny 192.0.2.1;\ndeny192.0.2.2;", 2, "deny192.0.2.2"),
        ("ipset add a 192.0.2.0/24\nipset add a 192.0.2.1 nomatch", 2, "nomatch"),
        (r#"[{"ip":"::1"},{"ip":"192.0.2.1, 192.0.2.2"}]"#, 1, "192.0.2.1"),
        ("/*\ndeny 192.0.2.1;\n*/", 1, "/*"),
        ("iptables -A INPUT ! -s 192.0.2.1 -j DROP", 1, "not a source"),
        ("ip daddr 192.0.2.1 drop", 1, "not a source"),
        ("ip saddr != {\n192.0.2.1 } drop", 2, "not a source"),
        ("ip saddr { 192.0.2.1,\n192.0.2.2 } accept", 2, "earlier lines"),
        ("add address=::1 list=a\nadd address=<html> list=a", 2, "<html>"),
        ("define a = { 192.0.2.1,\n192.0.2.2,", 2, "failed download"),
        ("define a = { 192.0.2.1, $b }", 1, "$b"),
        ("geo $bad {\n192.0.2.1 0;\n}", 2, "change its meaning"),
    ] {
        let result = list(text).map(|list| panic!("{text} gave {}", shown(&list.addresses)));
        assert_refused(result, &[&format!("list.txt:{line}: "), cause]);
    }
}

#[test]
fn where_selects_entries() {
    let json = r#"{"regions": [
        {"cidrs": [{"cidr": "192.0.2.0/25", "tags": ["CDN", "DNS"]}, {"cidr": "::2", "tags": []}],
         "region": "north"},
        {"region": "south", "id": 7, "hooks": ["192.0.2.200"], "tags": "CDN"}]}"#;
    let table = "192.0.2.0,192.0.2.127,SE\n192.0.2.200,192.0.2.200,NO\n::2,::2,DK";
    let headed = "Land;Network\nSE;192.0.2.0/25\nNO;192.0.2.200";
    for (text, keys, expected) in [
        (json, "where = { region = 'north' }", "192.0.2.0/25 ::2"),
        (json, "where = { tags = 'CDN' }", "192.0.2.0/25 192.0.2.200"),
        (json, "where = { tags = 'CDN', region = 'north' }", "192.0.2.0/25"),
        (json, "where = { id = 7 }", "192.0.2.200"),
        (json, "under = 'hooks'", "192.0.2.200"),
        (table, "where = { 3 = 'SE' }", "192.0.2.0/25"),
        (table, "where = { 3 = ['no', 'dk'] }", "192.0.2.200 ::2"),
        (headed, "where = { land = 'NO' }", "192.0.2.200"),
        (headed, "where = { 1 = 'SE' }", "192.0.2.0/25"),
        ("::2 SE\n::3 NO\n::4", "where = { 2 = 'SE' }", "::2"),
        ("add list=a address=::2\nadd list=b address=::3", "where = { list = 'b' }", "::3"),
        (
            "set a { elements = { ::2 } }\nset b { elements = { ::3 } }",
            "where = { set = 'a' }",
            "::2",
        ),
        ("add a ::2\nadd b ::3", "where = { set = 'b' }", "::3"),
    ] {
        assert_eq!(denied(text, keys).unwrap(), expected, "{keys}");
    }
    for (text, keys, cause) in [
        (
            json,
            "where = { region = 'west' }",
            r#"none of its 3 entries is selected by region = "west""#,
        ),
        (table, "where = { country = 'SE' }", "no header"),
        (headed, "where = { country = 'SE' }", "Land,Network"),
        (table, "where = { 0 = 'SE' }", "from 1"),
        (table, "where = {}", "1 to 16"),
        (table, "were = { 3 = 'SE' }", "unknown field"),
    ] {
        assert_refused(denied(text, keys), &[cause]);
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_is_unpacked_within_the_bounds() {
    let joined = [gzip(b"192.0.2.0/25\n192.0.2.200\n"), gzip(b"2001:db8::/48\n")].concat();
    assert_eq!(Site::with(&joined).denied().unwrap(), ALL);
    assert_refused(Site::with(&joined[..joined.len() - 9]).denied(), &["bad.txt", "cut off"]);
    let bomb = gzip(&vec![b'\n'; 1 << 20]).repeat(1025);
    assert_refused(Site::with(bomb).denied(), &["bad.txt", "1 GiB"]);
}

#[test]
fn a_deny_file_cannot_cover_most_of_the_internet() {
    let world =
        "1.0.0.0,99.255.255.255,US\n100.0.0.0,199.255.255.255,SE\n200.0.0.0,223.255.255.255,BR";
    for text in [world, "0.0.0.0/0", "0.0.0.0/1\n128.0.0.0/1\n::2", "2000::/3", "::/0\n0.0.0.0/0"] {
        let mut site = Site::with(text);
        site.host.addresses = vec![parsed("10.0.0.1"), parsed("192.0.2.1"), parsed("2001:db8::1")];
        assert_refused(site.denied(), &["most of the public internet", "where"]);
        site.config = "rule = [{ name = 'a', action = 'drop', from_files = ['bad.txt'] }]".into();
        site.load(Occasion::Check).unwrap();
    }
    assert_eq!(denied(world, "where = { 3 = 'BR' }").unwrap(), "200.0.0.0-223.255.255.255");
    let bogons =
        "1.0.0.0-99.255.255.255\n127.0.0.0/8\n224.0.0.0/3\n2d00::/8\n2e00::/7\n3000::/4\n4000::/2";
    denied(bogons, "").unwrap();
    assert_eq!(denied("0.0.0.0/0\n192.0.2.1", "").unwrap(), "192.0.2.1");
}
