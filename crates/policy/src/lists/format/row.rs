//! Finds the entry in a row of a table or in a JSON object.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Result, bail, ensure};

use super::{entry, words};
use crate::{
    lists::collect::Mark,
    model::{Access, AddressRange},
    value::quoted,
};

/// What the name of a column says about its cells.
#[derive(Clone, Copy, Default)]
pub struct Column {
    pub address: bool,
    /// The first address of a range.
    pub first: bool,
    pub last: bool,
    /// The prefix length or netmask of the address in another column.
    pub length: bool,
    /// `allow` or `deny`.
    pub action: bool,
    /// May hold `allow` or `deny`, among other things.
    pub label: bool,
    /// Holds true or false, as under `is_allowed`.
    pub flag: Option<Access>,
    /// What the name says about an entry under it, as `allowed_ip` does.
    pub mark: Mark,
    pub note: bool,
}

impl Column {
    pub fn named(name: &str) -> Self {
        let joined = words::split(name).concat();
        let has_word =
            |choices: &[&str]| words::split(name).iter().any(|word| words::is_any(word, choices));
        // "from" and "to" alone may as well be a source and a destination.
        let is_end = |ends: &[&str], with_address: &str| {
            let with = |end: &&str| {
                let rest = [joined.strip_prefix(end), joined.strip_suffix(end)];
                rest.into_iter().flatten().any(words::names_addresses)
            };
            ends.contains(&&*joined) || ends.iter().chain([&with_address]).any(with)
        };
        Self {
            address: words::names_addresses(name),
            first: is_end(&["start", "first", "begin"], "from"),
            last: is_end(&["end", "last"], "to"),
            length: joined == "len"
                || ["mask", "prefix", "cidr"].iter().any(|w| joined.contains(w)),
            action: words::is_any(&joined, &["access", "policy", "list", "mode", "effect", "rule"])
                || has_word(&["action", "verdict", "decision"]),
            // Not "category": Microsoft 365 calls one of its categories "Allow".
            label: has_word(&["type", "status", "state", "name", "allow", "deny"]),
            flag: words::verdict(joined.strip_prefix("is").unwrap_or(&joined)),
            mark: words::mark(name),
            note: words::names_notes(name),
        }
    }
}

fn cells_of<'a>(
    columns: &[Column],
    cells: &[&'a str],
    wanted: impl Fn(&Column) -> bool,
) -> impl DoubleEndedIterator<Item = &'a str> {
    let chosen = columns.iter().zip(cells).filter(move |(column, _)| wanted(column));
    chosen.map(|(_, cell)| cell.split('#').next().unwrap_or_default().trim_end())
}

/// The entries in the columns that are named as addresses: none, one, or one of each family.
/// `with_length` joins an address and its prefix length.
pub fn named(
    columns: &[Column],
    cells: &[&str],
    with_length: impl Fn(&str, &str) -> Result<AddressRange>,
) -> Result<Vec<AddressRange>> {
    let address_in = |wanted: fn(&Column) -> bool| {
        cells_of(columns, cells, wanted).find(|cell| entry::looks_like_one(cell))
    };
    let length = cells_of(columns, cells, |column| column.length).next_back();
    let length = length.unwrap_or_default().trim_start_matches('/');
    let is_pair = columns.iter().any(|it| it.first) && columns.iter().any(|it| it.last);
    let mut found = Vec::new();
    if is_pair && let Some(first) = address_in(|column| column.first) {
        let Some(last) = address_in(|column| column.last) else {
            bail!("the range that starts at {} has no last address; fill it in", quoted(first));
        };
        found.push(entry::parse(&format!("{first}-{last}"))?);
    }
    let single = |column: &Column| column.address && !(is_pair && (column.first || column.last));
    for text in cells_of(columns, cells, single).filter(|cell| entry::looks_like_one(cell)) {
        let has_length = length.starts_with(|c: char| c.is_ascii_digit());
        let range = match has_length && length != text && !text.contains('/') {
            true => with_length(text, length)?,
            false => entry::parse(text)?,
        };
        if !found.contains(&range) {
            found.push(range);
        }
    }
    let ipv4 = found.iter().filter(|range| matches!(range, AddressRange::V4(..))).count();
    ensure!(
        ipv4 <= 1 && found.len() - ipv4 <= 1,
        "this row has two addresses; keep one such column, or name them first and last if they \
         are a range"
    );
    Ok(found)
}

/// Beside a host's address, a length only tells which network the host is in.
pub fn network_or_host(address: &str, length: &str) -> Result<AddressRange> {
    let alone = entry::parse(address)?;
    let network = entry::parse(&format!("{address}/{length}")).ok();
    Ok(network.filter(|network| network.ends().0 == alone.ends().0).unwrap_or(alone))
}

/// The first cell under an address's name that is not empty.
pub fn named_text<'a>(columns: &[Column], cells: &[&'a str]) -> Option<&'a str> {
    cells_of(columns, cells, |it| it.address || it.first).find(|cell| !cell.is_empty())
}

pub fn named_mark(columns: &[Column], cells: &[&str]) -> Mark {
    let action = cells_of(columns, cells, |column| column.action).find_map(words::action);
    let label = || cells_of(columns, cells, |column| column.label).find_map(words::verdict);
    let names_addresses = columns.iter().any(|column| column.address);
    let by_name = |(column, cell): (&Column, &&str)| match column.mark {
        Mark::Access(_) if words::is_any(cell, &["true", "yes"]) => column.flag,
        Mark::Access(access) if column.address == names_addresses && !column.note => {
            entry::looks_like_one(cell).then_some(access)
        }
        _ => None,
    };
    let access = action.or_else(label).or_else(|| columns.iter().zip(cells).find_map(by_name));
    access.map_or(Mark::None, Mark::Access)
}

/// The entry of a row whose columns have no telling names.
pub struct Guess {
    pub range: AddressRange,
    pub mark: Mark,
    /// Why the row may mean something else. A file is refused if most of its rows have a doubt.
    pub doubt: Option<&'static str>,
}

const PAIR: &str = "these two addresses may or may not be a range; write one entry a line, or \
                    add a header that names the columns first and last";
const COUNT: &str = "the number after the address may be a prefix length or a count; add a header \
                     that names the columns";

/// `None` if no cell is an entry.
pub fn unnamed(cells: &[&str]) -> Result<Option<Guess>> {
    let is_entry = |cell: &&str| entry::looks_like_one(cell) && !cell.contains(' ');
    let Some(at) = cells.iter().position(is_entry) else { return Ok(None) };
    let next = cells.get(at + 1).copied().unwrap_or_default();
    let ends = cells[at].parse::<IpAddr>().ok().zip(next.parse::<IpAddr>().ok());
    let taken = at..=at + usize::from(ends.is_some());
    let others = || cells.iter().enumerate().filter(|(i, _)| !taken.contains(i)).map(|it| *it.1);
    if let Some(other) = others().find_map(entry::find) {
        bail!(
            "{} is a second address; write one entry a line, or add a header that names the \
             column to use, such as ip",
            quoted(other)
        );
    }
    let (range, doubt) = match ends {
        Some((first, last)) => {
            let range = AddressRange::new(first, last).filter(|_| !is_netmask(first, last));
            let Some(range) = range.filter(|_| others().any(|cell| !cell.is_empty())) else {
                bail!(PAIR);
            };
            let likely = first == last || is_aligned(range) || others().any(is_country);
            (range, (!likely).then_some(PAIR))
        }
        None => {
            let starts_network = cells[at].ends_with(".0") || cells[at].ends_with("::");
            let doubt = (starts_network && next.parse::<u64>().is_ok()).then_some(COUNT);
            (entry::parse(cells[at])?, doubt)
        }
    };
    // Before the address a verb may start a phrase, as in "allow from". After it, that may be
    // the name of a company.
    let mut before = cells[..at].iter().filter_map(|cell| cell.split_whitespace().next());
    let access = before.find_map(words::verb).or_else(|| others().find_map(words::verdict));
    Ok(Some(Guess { range, mark: access.map_or(Mark::None, Mark::Access), doubt }))
}

fn is_netmask(first: IpAddr, last: IpAddr) -> bool {
    last.is_ipv4() && last >= Ipv4Addr::new(255, 0, 0, 0) && first < Ipv4Addr::new(224, 0, 0, 0)
}

/// Registries hand out blocks, so most ranges start and end on a boundary. Of two unrelated
/// addresses one pair in 16 does.
fn is_aligned(range: AddressRange) -> bool {
    match range {
        AddressRange::V4(first, last) => first % 4 == 0 && last % 4 == 3,
        AddressRange::V6(first, last) => first % 4 == 0 && last % 4 == 3,
    }
}

fn is_country(cell: &str) -> bool {
    cell.len() == 2 && cell.bytes().all(|byte| byte.is_ascii_uppercase())
}
