//! The hook as a filter of a clsact qdisc, for kernels without tcx.
//!
//! A filter needs no pin to outlast the daemon. Its name tells whose it is, and its handle whether
//! the qdisc was added for it.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result, bail};
use aya::programs::SchedClassifier;
use netlink_packet_core::{
    Emitable, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, NlasIterator, parse_string,
};
use netlink_packet_route::{
    RouteNetlinkMessage::{
        DelQueueDiscipline, DelTrafficFilter, GetQueueDiscipline, GetTrafficFilter,
        NewQueueDiscipline, NewTrafficFilter,
    },
    tc::{TcAttribute, TcBpfFlags, TcFilterBpfOption, TcHandle, TcHeader, TcMessage, TcOption},
};
use ratelimit_api::paths::Instance;

use crate::netlink;

const INGRESS: TcHandle = TcHandle { major: u16::MAX, minor: TcHandle::MIN_INGRESS };
const EGRESS: TcHandle = TcHandle { major: u16::MAX, minor: TcHandle::MIN_EGRESS };
const ALL_PROTOCOLS: u16 = (libc::ETH_P_ALL as u16).to_be();
/// Early, but it leaves the two that scripts name most: a priority holds only one kind of filter.
const PRIORITY: u16 = 3;
/// The high halves of the handles: on a qdisc that was there, and on one that an instance added.
const ON_FOUND_QDISC: u16 = 0x7260;
const ON_ADDED_QDISC: u16 = 0x7261;
const NAME_PREFIX: &str = "ratelimit:";

/// What an interface has in the one place that these two kinds share.
#[derive(Clone, Copy, PartialEq)]
pub enum Qdisc {
    Clsact,
    /// It takes a filter for egress too, and runs it on the packets that *arrive*.
    Ingress,
}

/// By the index of their interface.
pub fn qdiscs() -> io::Result<BTreeMap<u32, Qdisc>> {
    netlink::dump(GetQueueDiscipline(TcMessage::default()), |payload| {
        let it = Entry::parse(payload).filter(|it| it.header.parent == TcHandle::CLSACT)?;
        match it.kind.as_str() {
            "clsact" => Some((it.header.index as u32, Qdisc::Clsact)),
            "ingress" => Some((it.header.index as u32, Qdisc::Ingress)),
            _ => None,
        }
    })
}

/// One instance's filters.
pub struct Filters {
    name: String,
}

impl Filters {
    pub fn of(instance: &Instance) -> Self {
        Self { name: format!("{NAME_PREFIX}{instance}") }
    }

    /// The indexes of the interfaces that have one.
    pub fn attached(&self) -> io::Result<Vec<u32>> {
        let mut attached = Vec::new();
        for (index, qdisc) in qdiscs()? {
            if qdisc == Qdisc::Clsact && self.find(&filters(index, EGRESS)?).is_some() {
                attached.push(index);
            }
        }
        Ok(attached)
    }

    /// Swaps the program atomically if there is a filter already.
    pub fn attach(&self, program: &SchedClassifier, index: u32) -> Result<()> {
        let adds_qdisc = match qdiscs()?.get(&index) {
            Some(Qdisc::Clsact) => false,
            Some(Qdisc::Ingress) => bail!(
                "its `ingress` qdisc has no place for a filter on what is sent; use a `clsact` \
                 qdisc in its stead"
            ),
            None => netlink::change(NewQueueDiscipline(qdisc(index)), NLM_F_CREATE | NLM_F_EXCL)
                .map(|()| true)
                .context("cannot add a clsact qdisc")?,
        };
        let others = filters(index, EGRESS)?;
        let (header, flags) = match self.find(&others) {
            Some(own) => (own.header.clone(), NLM_F_REPLACE),
            None => (new_filter(index, &others, adds_qdisc), NLM_F_CREATE | NLM_F_EXCL),
        };
        let options = [
            TcFilterBpfOption::ProgFd(program.fd()?.as_fd().as_raw_fd() as u32),
            TcFilterBpfOption::ProgName(self.name.clone()),
            TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
        ];
        let options = TcAttribute::Options(options.map(TcOption::Bpf).into());
        let filter = TcMessage::from_parts(header, vec![TcAttribute::Kind("bpf".into()), options]);
        let added = netlink::change(NewTrafficFilter(filter), flags);
        if added.is_err() && adds_qdisc {
            remove_qdisc_if_unused(index).ok();
        }
        added.context("cannot add a filter to its clsact qdisc")
    }

    pub fn remove(&self, index: u32) -> io::Result<()> {
        let all = filters(index, EGRESS)?;
        let Some(own) = self.find(&all) else { return Ok(()) };
        let kind = vec![TcAttribute::Kind("bpf".into())];
        netlink::change(DelTrafficFilter(TcMessage::from_parts(own.header.clone(), kind)), 0)?;
        if own.is_on_added_qdisc() { remove_qdisc_if_unused(index) } else { Ok(()) }
    }

    /// The priority of another tool's filter that runs before this instance's does, or would.
    pub fn preceded_by(&self, index: u32) -> io::Result<Option<u16>> {
        let all = filters(index, EGRESS)?;
        // The kernel lists them in the order in which they run.
        let before = |it: &&Entry| match self.find(&all) {
            Some(_) => it.name != self.name,
            None => it.priority() < free_priority(&all),
        };
        let mut real =
            all.iter().take_while(before).filter(|it| it.header.handle != TcHandle::UNSPEC);
        Ok(real.find(|it| !it.name.starts_with(NAME_PREFIX)).map(Entry::priority))
    }

    fn find<'a>(&self, filters: &'a [Entry]) -> Option<&'a Entry> {
        filters.iter().find(|it| it.name == self.name)
    }
}

fn new_filter(index: u32, others: &[Entry], adds_qdisc: bool) -> TcHeader {
    // Whichever instance leaves last takes the qdisc away.
    let is_added = adds_qdisc || others.iter().any(Entry::is_on_added_qdisc);
    let major = if is_added { ON_ADDED_QDISC } else { ON_FOUND_QDISC };
    let mut handles = (1..=u16::MAX).map(|minor| TcHandle { major, minor });
    let handle = handles.find(|&it| others.iter().all(|other| other.header.handle != it));
    let info = u32::from(free_priority(others)) << 16 | u32::from(ALL_PROTOCOLS);
    TcHeader { handle: handle.unwrap_or_default(), info, ..header(index, EGRESS) }
}

/// Before the others if possible, because any verdict of theirs ends the chain. BPF filters can
/// share a priority, and then the newest runs first.
fn free_priority(others: &[Entry]) -> u16 {
    let can_share = |it: &Entry| it.kind == "bpf" && it.header.info as u16 == ALL_PROTOCOLS;
    let is_free = |&wanted: &u16| others.iter().filter(|it| it.priority() == wanted).all(can_share);
    let first = others.iter().map(|it| it.priority().saturating_sub(1)).fold(PRIORITY, u16::min);
    (first.max(1)..=u16::MAX).find(is_free).unwrap_or(PRIORITY)
}

fn remove_qdisc_if_unused(index: u32) -> io::Result<()> {
    if filters(index, EGRESS)?.is_empty() && filters(index, INGRESS)?.is_empty() {
        netlink::change(DelQueueDiscipline(qdisc(index)), 0)?;
    }
    Ok(())
}

fn qdisc(index: u32) -> TcMessage {
    let handle = TcHandle { major: u16::MAX, minor: 0 };
    let header = TcHeader { handle, ..header(index, TcHandle::CLSACT) };
    TcMessage::from_parts(header, vec![TcAttribute::Kind("clsact".into())])
}

fn header(index: u32, parent: TcHandle) -> TcHeader {
    TcHeader { index: index as i32, parent, ..TcHeader::default() }
}

fn filters(index: u32, parent: TcHandle) -> io::Result<Vec<Entry>> {
    let request = TcMessage::from_parts(header(index, parent), Vec::new());
    netlink::dump(GetTrafficFilter(request), Entry::parse)
}

/// A qdisc or a filter.
struct Entry {
    header: TcHeader,
    kind: String,
    /// Empty unless it is a BPF filter.
    name: String,
}

impl Entry {
    /// Reads only what is needed: an option that cannot be parsed must not hide another's filter.
    fn parse(payload: &[u8]) -> Option<Self> {
        const TCA_BPF_NAME: u16 = 7;
        let header = TcHeader::parse(payload).ok()?;
        let attributes =
            || NlasIterator::new(&payload[header.buffer_len()..]).map_while(Result::ok);
        let kind =
            parse_string(attributes().find(|it| it.kind() == libc::TCA_KIND)?.value()).ok()?;
        let options = attributes().find(|it| kind == "bpf" && it.kind() == libc::TCA_OPTIONS);
        let name = options.and_then(|options| {
            let mut all = NlasIterator::new(options.value()).map_while(Result::ok);
            parse_string(all.find(|it| it.kind() == TCA_BPF_NAME)?.value()).ok()
        });
        Some(Self { header, kind, name: name.unwrap_or_default() })
    }

    fn priority(&self) -> u16 {
        (self.header.info >> 16) as u16
    }

    fn is_on_added_qdisc(&self) -> bool {
        self.name.starts_with(NAME_PREFIX) && self.header.handle.major == ON_ADDED_QDISC
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn goes_before_the_other_filters_wherever_the_kernel_allows() {
        let beside = |others: &[(u32, &str)]| {
            let entry = |&(priority, kind): &(u32, &str)| Entry {
                header: TcHeader {
                    info: priority << 16 | u32::from(ALL_PROTOCOLS),
                    ..header(1, EGRESS)
                },
                kind: kind.to_owned(),
                name: String::new(),
            };
            free_priority(&others.iter().map(entry).collect::<Vec<_>>())
        };
        assert_eq!(beside(&[]), 3);
        assert_eq!(beside(&[(49152, "bpf")]), 3);
        assert_eq!(beside(&[(3, "u32"), (10, "flower")]), 2);
        assert_eq!(beside(&[(1, "bpf")]), 1);
        assert_eq!(beside(&[(1, "u32"), (2, "flower")]), 3);
    }
}
