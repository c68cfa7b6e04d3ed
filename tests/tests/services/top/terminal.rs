//! A shell in tmux, on the server.

use std::os::unix::net::UnixStream;

use ratelimit_tests::{Host, Process, Testbed, output_of, wait_until};

/// In the host's private folder.
const SOCKET: &str = "/etc/ratelimit/tmux";

pub struct Terminal {
    host: Host,
    _server: Process,
}

impl Terminal {
    /// 80 by 24. `$RATELIMIT` is the binary.
    pub fn open(bed: &Testbed) -> Self {
        let mut tmux = bed.server.command("tmux");
        tmux.args(["-D", "-u", "-f", "/dev/null", "-S", SOCKET]);
        tmux.env("RATELIMIT", bed.limiter().command("").get_program()).env("PS1", "ready$ ");
        let mut server = Process::spawn(tmux).unwrap();
        server.wait_ready(|_| bed.server.run(|| Ok(UnixStream::connect(SOCKET).is_ok()))).unwrap();
        let terminal = Self { host: bed.server.clone(), _server: server };
        terminal.tmux(&["new-session", "-d", "-x80", "-y24", "sh", "-i"]);
        terminal.wait_for("ready$");
        terminal
    }

    #[track_caller]
    pub fn tmux(&self, arguments: &[&str]) -> String {
        output_of(self.host.command("tmux").args(["-u", "-S", SOCKET]).args(arguments)).unwrap()
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", line, "Enter"]);
    }

    /// As tmux names them, separated by spaces.
    pub fn press(&self, keys: &str) {
        keys.split(' ').for_each(|key| drop(self.tmux(&["send-keys", key])));
    }

    /// Returns the first screen that is `wanted`.
    #[track_caller]
    pub fn wait_until(&self, what: &str, wanted: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        let found = wait_until(what, || {
            screen = self.tmux(&["capture-pane", "-p"]);
            Ok(wanted(&screen))
        });
        assert!(found.is_ok(), "no {what} on this screen:\n{screen}");
        screen
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    /// One of tmux's formats, such as `#{pane_pid}`.
    pub fn property(&self, format: &str) -> String {
        self.tmux(&["display-message", "-p", format]).trim().to_owned()
    }
}
