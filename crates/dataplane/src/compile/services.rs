//! Which rules each protocol and each port can match.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use itertools::Itertools;
use ratelimit_common::policy::{MAX_PORT_CLASSES, PortTable, RuleSet, Services, Shape, Transport};
use ratelimit_policy::model::{Match, Protocol, Rule};

const ICMP: [u8; 2] = [1, 58];

pub fn compile(rules: &[Rule], services: &mut Services) -> Result<()> {
    let matching = |matches: &dyn Fn(&Match) -> bool| -> RuleSet {
        (0..rules.len()).filter(|&position| matches(&rules[position].matches)).collect()
    };
    let by_shape =
        [Shape::Plain, Shape::Syn, Shape::Established, Shape::LaterFragment, Shape::Hidden]
            .map(|shape| (shape, matching(&|matches| fits_shape(matches, shape))));
    for protocol in 0..=u8::MAX {
        let by_protocol = matching(&|matches| fits_protocol(matches, protocol));
        for (shape, rules) in &by_shape {
            services.transports[Transport::new(protocol, *shape).index()] = rules.and(&by_protocol);
        }
    }
    services.transports[Transport::UNKNOWN.index()] = matching(&|_| true);
    let possible = [matching(&|matches| !matches.reads_tcp_state()), RuleSet::ALL];
    for (table, possible) in services.transport_classes.iter_mut().zip(possible) {
        let mut classes = HashMap::default();
        for (index, (class, rules)) in table.iter_mut().zip(&services.transports).enumerate() {
            // Hidden ports, and an unknown protocol, have verdicts of their own, at any port.
            let hides = [Transport::new(0, Shape::Hidden), Transport::UNKNOWN]
                .map(|it| index >= it.index());
            let rules = if hides[0] { *rules } else { rules.and(&possible) };
            let next = classes.len() as u16;
            *class = *classes.entry((rules, hides)).or_insert(next);
        }
    }
    compile_ports(rules, |matches| &matches.ports, &mut services.ports)?;
    compile_ports(rules, |matches| &matches.source_ports, &mut services.source_ports)
}

pub fn has_ports(matches: &Match) -> bool {
    !matches.ports.is_empty() || !matches.source_ports.is_empty()
}

fn fits_protocol(matches: &Match, protocol: u8) -> bool {
    match matches.protocol {
        Some(Protocol::Icmp) => ICMP.contains(&protocol),
        Some(Protocol::Number(number)) => number == protocol,
        None if matches.reads_tcp_state() => protocol == Transport::TCP,
        None => !has_ports(matches) || [Transport::TCP, Transport::UDP].contains(&protocol),
    }
}

fn fits_shape(matches: &Match, shape: Shape) -> bool {
    let later = shape == Shape::LaterFragment;
    let fits = |wanted, asked| !later && (shape == Shape::Hidden || wanted == (shape == asked));
    matches.fragment.is_none_or(|fragment| fragment == later)
        && matches.syn.is_none_or(|wanted| fits(wanted, Shape::Syn))
        && matches.established.is_none_or(|wanted| fits(wanted, Shape::Established))
        && !(later && has_ports(matches))
}

fn compile_ports(
    rules: &[Rule],
    ports_of: impl Fn(&Match) -> &[RangeInclusive<u16>],
    table: &mut PortTable,
) -> Result<()> {
    // Where a rule's range starts or has ended; a rule's ranges may overlap.
    let mut edges = vec![(table.class_of.len(), 0, 0)];
    for (position, rule) in rules.iter().enumerate() {
        let ports = ports_of(&rule.matches);
        for range in if ports.is_empty() { &[0..=u16::MAX] } else { ports } {
            edges.push((usize::from(*range.start()), position, 1));
            edges.push((usize::from(*range.end()) + 1, position, -1));
        }
    }
    edges.sort_unstable();

    let stateful = RuleSet::from_iter(rules.iter().positions(|it| it.matches.reads_tcp_state()));
    let mut classes = HashMap::<RuleSet, usize>::default();
    let (mut depths, mut active, mut from) = (vec![0; rules.len() + 1], RuleSet::default(), 0);
    for (port, position, step) in edges {
        if port > from {
            let next = classes.len();
            let class = *classes.entry(active).or_insert(next);
            ensure!(
                class < MAX_PORT_CLASSES,
                "the rules' ports overlap in more than {MAX_PORT_CLASSES} ways; list fewer ports"
            );
            table.rules_of[class] = active;
            let reads_state = active.and(&stateful) != RuleSet::default();
            table.class_of[from..port]
                .fill(class as u16 + PortTable::READS_TCP_STATE * u16::from(reads_state));
            from = port;
        }
        let was_active = depths[position] > 0;
        depths[position] += step;
        if was_active != (depths[position] > 0) {
            active.toggle(position);
        }
    }
    Ok(())
}
