//! A server to protect, a client, and the wire between them.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::process::Command;

use ratelimit_lab::{
    Counters, Family, Flood, Host, Limiter, Packet, Process, Program, Sent, Tally, TcpFlags,
    Verdict, Wire, WireOptions,
};
use serde_json::Value;

use crate::{Daemon, Outcome, ip};

/// The server's interface is `eth0`. Command lines are split at spaces.
#[derive(Debug)]
pub struct Testbed {
    pub server: Host,
    pub client: Host,
    pub wire: Wire,
    _turn: File,
}

impl Default for Testbed {
    fn default() -> Self {
        Self::new()
    }
}

/// Hosts and addresses.
impl Testbed {
    pub fn new() -> Self {
        Self::with(WireOptions::default())
    }

    pub fn with(options: WireOptions) -> Self {
        Self::in_turn(options, File::lock_shared)
    }

    /// For a test that takes all CPUs: no other testbed exists while this one does.
    pub fn alone(options: WireOptions) -> Self {
        Self::in_turn(options, File::lock)
    }

    /// A lock on the test program itself also holds when each test has its own process.
    fn in_turn(options: WireOptions, lock: fn(&File) -> io::Result<()>) -> Self {
        let turn = File::open(std::env::current_exe().unwrap()).unwrap();
        lock(&turn).unwrap();
        let wire = Wire::new(options).unwrap();
        Self { server: wire.server().clone(), client: wire.client().clone(), wire, _turn: turn }
    }

    /// A second wire between the same hosts, `ethNETWORK`.
    pub fn add_wire(&self, network: u8) -> Wire {
        let options = WireOptions { network, ..WireOptions::default() };
        Wire::connect(&self.server, &self.client, options).unwrap()
    }

    /// The server's address in the family of `source`.
    pub fn server_address(&self, source: IpAddr) -> IpAddr {
        self.wire.addresses(Family::of(source)).server
    }

    #[track_caller]
    pub fn udp(&self, source: &str) -> Packet {
        Packet::udp(ip(source), self.server_address(ip(source)))
    }

    #[track_caller]
    pub fn tcp(&self, source: &str, flags: TcpFlags) -> Packet {
        Packet::tcp(ip(source), self.server_address(ip(source)), flags)
    }
}

/// The binary, on the server.
impl Testbed {
    pub fn limiter(&self) -> Limiter {
        Limiter::from_env(&self.server).unwrap()
    }

    /// Starts `ratelimit run eth0 FLAGS` and waits until it filters.
    #[track_caller]
    pub fn start(&self, flags: &str) -> Daemon {
        Daemon(self.limiter().start(&format!("{} {flags}", self.wire.interface())).unwrap())
    }

    /// Like [`Self::start`], for a `run` that needs more than flags.
    #[track_caller]
    pub fn start_command(&self, command: Command) -> Daemon {
        let mut daemon = Daemon(Process::spawn(command).unwrap());
        daemon.0.wait_ready(|_| Ok(self.run("status").code == 0)).unwrap();
        daemon
    }

    #[track_caller]
    pub fn start_with_config(&self, config: &str) -> Daemon {
        self.write_config(config);
        self.start("")
    }

    pub fn write_config(&self, config: &str) {
        self.server.write(Limiter::CONFIG, config).unwrap();
    }

    /// Writes a file beside the configuration, such as a list.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = std::path::Path::new(Limiter::CONFIG).with_file_name(name);
        self.server.write(path, contents).unwrap();
    }

    /// Runs a command to its end, whether or not it succeeds.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.limiter().command(arguments))
    }

    /// Runs a command that must succeed, and returns what it prints.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        self.limiter().text(arguments).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.limiter().json(arguments).unwrap()
    }

    #[track_caller]
    pub fn counters(&self) -> Counters {
        self.limiter().counters().unwrap()
    }
}

/// The attached program, under `BPF_PROG_TEST_RUN`.
impl Testbed {
    /// The id of the XDP program on the server's interface, if it has one.
    pub fn program_id(&self) -> Option<u32> {
        self.program().map(|program| program.info().unwrap().id())
    }

    /// The verdict on each frame in turn.
    #[track_caller]
    pub fn verdicts(&self, frames: &[impl AsRef<[u8]> + Sync]) -> Vec<Verdict> {
        let program = self.program().expect("no program is attached");
        let run = || frames.iter().map(|frame| program.test_run(frame.as_ref(), 1)).collect();
        self.server.run(run).unwrap()
    }

    /// How many of `count` copies of `packet` pass.
    #[track_caller]
    pub fn passes(&self, packet: &Packet, count: usize) -> usize {
        let verdicts = self.verdicts(&vec![packet.frame().unwrap(); count]);
        verdicts.into_iter().filter(|&verdict| verdict == Verdict::Pass).count()
    }

    /// Runs `frame` `repeat` times in one go, and returns the last verdict.
    #[track_caller]
    pub fn test_run(&self, frame: &[u8], repeat: u32) -> Verdict {
        let program = self.program().expect("no program is attached");
        self.server.run(|| program.test_run(frame, repeat)).unwrap()
    }

    pub fn program(&self) -> Option<Program> {
        Program::attached(&self.server, self.wire.interface()).unwrap()
    }
}

/// Real packets on the wire.
impl Testbed {
    /// Sends `frames` and returns what was delivered.
    #[track_caller]
    pub fn send(&self, frames: &[impl AsRef<[u8]>]) -> Tally {
        self.wire.deliver(|sender| sender.send(frames).map(|()| frames.len() as u64)).unwrap()
    }

    /// Returns what was sent and what was delivered, also of other traffic on the wire meanwhile.
    #[track_caller]
    pub fn flood(&self, packet: &Packet, flood: Flood) -> (Sent, Tally) {
        let mut sent = Sent::default();
        let delivered = self.wire.deliver(|sender| {
            sent = sender.flood(packet, flood)?;
            Ok(sent.packets)
        });
        (sent, delivered.unwrap())
    }
}
