//! Adds the flows that are older than the hook, from the socket tables and from conntrack.

use std::{
    collections::{BTreeSet, HashSet},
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

pub struct Survey {
    flows: Flows,
    sides: Sides,
}

/// One reading of a table.
struct Pass<'a> {
    flows: &'a Flows,
    deadline: Option<Instant>,
    served_ports: &'a mut BTreeSet<u16>,
}

impl Survey {
    pub fn new(egress: &Egress, interfaces: &Interfaces, protected: BTreeSet<u32>) -> Result<Self> {
        let addresses = interfaces.iter().flat_map(|it| it.addresses.iter().copied()).collect();
        Ok(Self { flows: egress.flows()?, sides: Sides { addresses, protected } })
    }

    /// Adds the flows that it finds in a moment. Returns the UDP ports that may have clients.
    pub fn glance(&self) -> BTreeSet<u16> {
        self.read(Some(GLANCE)).0
    }

    /// Also returns why tables could not be read.
    fn read(&self, limit: Option<Duration>) -> (BTreeSet<u16>, Vec<String>) {
        let (mut ports, mut failures) = (BTreeSet::new(), Vec::new());
        let mut table = |name: &str, read: &dyn Fn(Pass) -> io::Result<()>| {
            let deadline = limit.map(|limit| Instant::now() + limit);
            let result = read(Pass { flows: &self.flows, deadline, served_ports: &mut ports });
            failures.extend(result.err().map(|cause| format!("cannot read {name}: {cause}")));
        };
        table("the TCP sockets", &|pass| pass.sockets(Transport::TCP));
        table("the UDP sockets", &|pass| pass.sockets(Transport::UDP));
        table("conntrack", &|pass| pass.conntrack(&self.sides));
        (ports, failures)
    }
}

impl Pass<'_> {
    /// A socket does not tell who opened its connection. It is a client's if its port is served.
    fn sockets(self, protocol: u8) -> io::Result<()> {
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
        sockets::for_each(protocol, serving, |local, _| {
            servers.insert(local);
            if protocol == Transport::UDP && !local.ip().is_loopback() {
                self.served_ports.insert(local.port());
            }
            ControlFlow::Continue(())
        })?;
        sockets::for_each(protocol, connected, |local, remote| {
            if !remote.ip().is_loopback() {
                self.flows.adopt(KnownFlow {
                    protocol,
                    local,
                    remote,
                    is_own: !servers.has(local),
                });
            }
            self.goes_on()
        })
    }

    fn conntrack(self, sides: &Sides) -> io::Result<()> {
        conntrack::for_each(sides, |flow| {
            if let Some(flow) = flow {
                self.flows.adopt(flow);
                if flow.protocol == Transport::UDP && !flow.is_own {
                    self.served_ports.insert(flow.local.port());
                }
            }
            self.goes_on()
        })
    }

    fn goes_on(&self) -> ControlFlow<()> {
        match self.deadline {
            Some(deadline) if deadline < Instant::now() => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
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
                    let (_, failures) = surveys.try_iter().last().unwrap_or(first).read(None);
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
