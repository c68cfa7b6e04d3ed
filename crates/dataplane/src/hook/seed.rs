//! Adds the flows that are older than the hook, from the socket tables and from conntrack.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    ops::ControlFlow,
    sync::mpsc::{self, Sender},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use netlink_packet_sock_diag::inet::StateFlags;
use ratelimit_common::policy::Transport;
use tracing::warn;

use super::conntrack::{self, Sides};
use crate::{
    host::Interfaces,
    kernel::{Egress, Flows, KnownFlow},
    sockets,
};

/// How long the daemon itself may read each of the kernel's tables.
const GLANCE: Duration = Duration::from_millis(30);
/// It reads so many entries in any case, so that a busy CPU does not cut a small table short.
const GLANCE_ENTRIES: usize = 2000;

pub struct Survey {
    flows: Flows,
    sides: Sides,
    /// Whether the hook may have seen answers to clients that came before the filter. Otherwise
    /// it knows the direction of a flow better than conntrack, which may have come in late.
    pub corrects_hook: bool,
}

/// One reading of a table.
struct Pass<'a> {
    flows: &'a Flows,
    deadline: Option<Instant>,
    entries: usize,
    served_ports: &'a mut BTreeSet<u16>,
    /// The cookies of the unconnected UDP sockets, by their port.
    unconnected: &'a mut HashMap<u16, Vec<u64>>,
}

impl Survey {
    pub fn new(egress: &Egress, interfaces: &Interfaces, protected: BTreeSet<u32>) -> Result<Self> {
        let addresses = interfaces.iter().flat_map(|it| it.addresses.iter().copied()).collect();
        Ok(Self {
            flows: egress.flows()?,
            sides: Sides { addresses, protected },
            corrects_hook: false,
        })
    }

    /// Adds the flows that it finds in a moment. Returns the UDP ports that may have clients.
    pub fn glance(&self) -> BTreeSet<u16> {
        self.read(Some(GLANCE)).0
    }

    /// Also returns why tables could not be read.
    fn read(&self, limit: Option<Duration>) -> (BTreeSet<u16>, Vec<String>) {
        let (mut ports, mut failures) = (BTreeSet::new(), Vec::new());
        let unconnected = &mut HashMap::new();
        let mut table = |name: &str, read: &dyn Fn(Pass) -> io::Result<()>| {
            let deadline = limit.map(|limit| Instant::now() + limit);
            let result = read(Pass {
                flows: &self.flows,
                deadline,
                entries: 0,
                served_ports: &mut ports,
                unconnected,
            });
            failures.extend(result.err().map(|cause| format!("cannot read {name}: {cause}")));
        };
        table("the TCP sockets", &|pass| pass.sockets(Transport::TCP));
        table("the UDP sockets", &|pass| pass.sockets(Transport::UDP));
        table("conntrack", &|pass| pass.conntrack(&self.sides, self.corrects_hook));
        (ports, failures)
    }
}

impl Pass<'_> {
    /// A socket does not tell who opened its connection. It is a client's if its port is served.
    fn sockets(mut self, protocol: u8) -> io::Result<()> {
        let (serving, connected) = match protocol {
            Transport::TCP => {
                let closing =
                    StateFlags::FIN_WAIT1 | StateFlags::FIN_WAIT2 | StateFlags::CLOSE_WAIT;
                (StateFlags::LISTEN, StateFlags::ESTABLISHED | StateFlags::SYN_SENT | closing)
            }
            _ => (StateFlags::CLOSE, StateFlags::ESTABLISHED),
        };
        let mut servers = Servers::default();
        // All of them, whatever the deadline, or clients would be taken for the host's own.
        sockets::for_each(protocol, serving, |local, _, cookie| {
            servers.insert(local);
            if protocol == Transport::UDP && !local.ip().is_loopback() {
                self.served_ports.insert(local.port());
                self.unconnected.entry(local.port()).or_default().push(cookie);
            }
            ControlFlow::Continue(())
        })?;
        sockets::for_each(protocol, connected, |local, remote, cookie| {
            let is_own = !servers.has(local);
            if !remote.ip().is_loopback() {
                self.flows.adopt(KnownFlow { protocol, local, remote, is_own });
            }
            if protocol == Transport::UDP && !is_own {
                self.flows.adopt_server(cookie);
            }
            self.goes_on()
        })
    }

    fn conntrack(mut self, sides: &Sides, corrects_hook: bool) -> io::Result<()> {
        conntrack::for_each(sides, |flow| {
            match flow {
                Some(flow) if flow.protocol == Transport::UDP && !flow.is_own => {
                    self.served_ports.insert(flow.local.port());
                    let servers = self.unconnected.remove(&flow.local.port()).unwrap_or_default();
                    servers.into_iter().for_each(|cookie| self.flows.adopt_server(cookie));
                    if corrects_hook { self.flows.disown(flow) } else { self.flows.adopt(flow) }
                }
                Some(flow) => self.flows.adopt(flow),
                None => {}
            }
            self.goes_on()
        })
    }

    fn goes_on(&mut self) -> ControlFlow<()> {
        self.entries += 1;
        let is_late = || self.deadline.is_some_and(|deadline| deadline < Instant::now());
        if self.entries > GLANCE_ENTRIES && is_late() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

/// The addresses that sockets listen on.
#[derive(Default)]
struct Servers(HashSet<SocketAddr>);

impl Servers {
    /// Stands for both families, since an IPv6 socket may take IPv4 too.
    const ANY: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

    fn insert(&mut self, local: SocketAddr) {
        let address = if local.ip().is_unspecified() { Self::ANY } else { local.ip() };
        self.0.insert((address, local.port()).into());
    }

    fn has(&self, local: SocketAddr) -> bool {
        self.0.contains(&local) || self.0.contains(&(Self::ANY, local.port()).into())
    }
}

/// Reads the whole tables on a thread of its own, which takes seconds for a million flows.
#[derive(Default)]
pub struct Seeder {
    surveys: Option<Sender<Survey>>,
}

impl Seeder {
    pub fn start(&mut self, survey: Survey) {
        let surveys = self.surveys.get_or_insert_with(|| {
            let (sender, surveys) = mpsc::channel::<Survey>();
            let work = move || {
                let mut reported = Vec::new();
                while let Ok(first) = surveys.recv() {
                    let start = Instant::now();
                    let newest = surveys.try_iter().fold(first, |old, new| Survey {
                        corrects_hook: old.corrects_hook || new.corrects_hook,
                        ..new
                    });
                    let (_, failures) = newest.read(None);
                    for failure in failures.iter().filter(|it| !reported.contains(*it)) {
                        warn!("{failure}; replies on flows older than the filter may be limited");
                    }
                    reported = failures;
                    // Where interfaces never stop coming, this bounds the CPU time spent here.
                    thread::sleep((start.elapsed() * 4).min(Duration::from_secs(10)));
                }
            };
            if let Err(cause) = thread::Builder::new().name("seeder".to_owned()).spawn(work) {
                warn!("cannot look for the flows that are older than the filter: {cause}");
            }
            sender
        });
        if surveys.send(survey).is_err() {
            self.surveys = None;
        }
    }
}
