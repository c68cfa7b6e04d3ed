//! The words by which lists say what a column, a key or a line is about.

use crate::{lists::collect::Mark, model::Access};

/// The access that a verb such as `deny` or `ACCEPT` gives.
pub fn verb(word: &str) -> Option<Access> {
    if is_any(word, &["allow", "accept", "permit", "pass", "return", "allowlist", "whitelist"]) {
        return Some(Access::Allow);
    }
    let denying = ["deny", "drop", "reject", "block", "blackhole", "blacklist", "blocklist"];
    is_any(word, &denying).then_some(Access::Deny)
}

/// The access that the cell of an `action` column gives.
pub fn action(cell: &str) -> Option<Access> {
    let denied = is_any(cell, &["blocked", "denied"]).then_some(Access::Deny);
    verb(cell).or(verdict(cell)).or(denied)
}

/// The access that any other cell gives. There, "block" may be a network, "pass" the result of a
/// test, and "drop" what happened to an address that is now to be allowed.
pub fn verdict(cell: &str) -> Option<Access> {
    let stem = cell.to_ascii_lowercase();
    match stem.strip_suffix("ed").unwrap_or(&stem) {
        _ if is_any(cell, &["accept", "permit", "permitted"]) => Some(Access::Allow),
        "allow" | "allowlist" | "whitelist" => Some(Access::Allow),
        _ => is_any(cell, &["deny", "blacklist", "blocklist"]).then_some(Access::Deny),
    }
}

/// What the name of a set or a JSON key, such as `allowed_ips`, says about the entries under it.
pub fn mark(name: &str) -> Mark {
    // `white_list` is `whitelist`.
    let joined = split(name).join(" ").replace(" list", "list");
    let has = |starts: &[&str]| joined.split(' ').any(|w| starts.iter().any(|s| w.starts_with(s)));
    if joined.split(' ').any(|word| is_any(word, &["not", "non"])) {
        Mark::None
    } else if has(&["exclu", "except", "exempt", "ignore", "removed", "deleted"]) {
        Mark::Exception
    } else if has(&["allow", "whitelist", "safelist", "permit", "trusted"])
        || is_any(name, &["accept", "pass"])
    {
        Mark::Access(Access::Allow)
    } else if has(&["deny", "denied", "blacklist", "blocklist", "blocked"]) {
        Mark::Access(Access::Deny)
    } else {
        Mark::None
    }
}

/// Whether a column or key of this name holds addresses.
pub fn names_addresses(name: &str) -> bool {
    let name = name.to_lowercase();
    // A sentence, as in an error page, is no column's name.
    let words: Vec<_> = name.split([' ', '_', '-', '.']).collect();
    let short = words.len() <= 3 && words.concat().chars().all(char::is_alphanumeric);
    let starts = ["ip", "addr", "cidr", "network", "netblock", "prefix", "subnet", "range"];
    let fits = |word: &&str| word.ends_with("ip") || starts.iter().any(|s| word.starts_with(s));
    short
        && !name.contains("mask")
        && (words.iter().any(fits)
            || name.contains("address")
            || is_any(&name, &["source", "host"]))
}

/// Whether a column or key of this name holds free text. An address in it is no entry.
pub fn names_notes(name: &str) -> bool {
    let notes = [
        "comment", "descr", "detail", "error", "message", "msg", "reason", "remark", "title",
        "version",
    ];
    let is_note = |word: &String| {
        is_any(word, &["desc", "note", "notes"]) || notes.iter().any(|note| word.starts_with(note))
    };
    name.starts_with(['#', '/']) || split(name).iter().any(is_note)
}

pub fn is_any(word: &str, choices: &[&str]) -> bool {
    choices.iter().any(|choice| choice.eq_ignore_ascii_case(word))
}

/// The words of `ExitAddress` or `exit_address`, in lower case.
pub fn split(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in name.chars() {
        if after_lower && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase());
        after_lower = c.is_lowercase();
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}
