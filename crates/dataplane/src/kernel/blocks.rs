//! Whether a policy drops every packet of a TCP connection, from the tables that the program reads.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use ratelimit_common::{
    address::Family,
    policy::{Action, Bank, ListClass, Shape, Transport},
};
use ratelimit_policy::{clock, model::Access};

use super::{Filter, Prepared, mapped::Mapped, publish::InForce, read::Listing};

pub enum Block {
    Denied,
    /// The name of a rule whose action is `drop`.
    Rule(String),
}

impl Filter {
    /// For the packets that `client` sends on an established connection.
    pub fn blocks_tcp(&self, client: SocketAddr, server: SocketAddr) -> Result<Option<Block>> {
        let tables = self.in_force.as_ref().context("no policy is in force")?;
        blocks_tcp(self.bank(), tables, client, server)
    }
}

impl Prepared {
    /// Like [`Filter::blocks_tcp`], once this policy is applied.
    pub fn blocks_tcp(&self, client: SocketAddr, server: SocketAddr) -> Result<Option<Block>> {
        blocks_tcp(&self.compiled.bank, &self.next, client, server)
    }
}

fn blocks_tcp(
    bank: &Bank,
    tables: &InForce,
    client: SocketAddr,
    server: SocketAddr,
) -> Result<Option<Block>> {
    let listing = Listing::of(client.ip(), bank, tables)?;
    if let Some(access) = listing.access(clock::now()) {
        return Ok((access == Access::Deny).then_some(Block::Denied));
    }
    let words: &[u64] = &Mapped::new(&tables.lists.words)?;
    let to = match bank.destinations.of(Family::of(server.ip())).find(words, server.ip().into()) {
        0 => bank.without_to,
        at => bank.without_to.combine(&ListClass::read_rules(words, at), |a, b| a | b),
    };
    let transport = Transport::new(Transport::TCP, Shape::Plain);
    let matching = (bank.services.rules(transport, client.port(), server.port()))
        .and(&bank.without_from.combine(&listing.from, |a, b| a | b))
        .and(&to);
    let rule = bank.rule(matching.combine(&bank.dry_rules, |rules, dry| rules & !dry).first());
    let name =
        tables.names.of(rule.id).filter(|_| rule.action == Action::DROP && rule.dry_run == 0);
    Ok(name.map(|name| Block::Rule(name.to_string())))
}
