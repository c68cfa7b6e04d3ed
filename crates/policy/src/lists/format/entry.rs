//! One entry: an address, a network or a range.

use std::net::IpAddr;

use anyhow::{Context, Result};

use crate::{
    model::AddressRange,
    value::{Source, quoted},
};

pub const DASHES: [char; 2] = ['-', '–'];

/// Takes all of `text` as one entry.
pub fn parse(text: &str) -> Result<AddressRange> {
    if let Some(net) = Source::parse_net(text) {
        return Ok(Source::checked(net)?.into());
    }
    match text.split_once(DASHES) {
        Some((first, last)) if looks_like_one(first.trim()) => {
            AddressRange::new(address(first.trim())?, address(last.trim())?).with_context(|| {
                format!(
                    "{} is no range; write the lower address first, of one family",
                    quoted(text)
                )
            })
        }
        _ => Err(Source::refusal(text)),
    }
}

fn address(text: &str) -> Result<IpAddr> {
    text.parse().map_err(|_| match Source::parse_net(text) {
        Some(_) => anyhow::anyhow!("a range cannot end in the network {text}; use an address"),
        None => Source::refusal(text),
    })
}

/// Whether `text` was surely meant as an entry, valid or not.
pub fn looks_like_one(text: &str) -> bool {
    if !text.starts_with(|c: char| c.is_ascii_hexdigit() || c == ':') {
        return false;
    }
    let first = text.split(['/', '-', '–']).next().unwrap_or_default().trim_end();
    let dotted = first.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit());
    dotted && first.matches('.').count() >= 3
        || first.contains(':') && text != "::" && first.parse::<IpAddr>().is_ok()
}

/// The first word of `text` that was meant as an entry.
pub fn find(text: &str) -> Option<&str> {
    let is_break = |c: char| c.is_whitespace() || ",;|#\"'=!{}[]()".contains(c);
    text.split(is_break).find(|word| looks_like_one(word))
}
