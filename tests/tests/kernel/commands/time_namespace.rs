//! A daemon whose monotonic clock differs from the XDP program's, as in some containers.

use std::{ffi::CStr, io, os::unix::process::CommandExt};

use nix::{
    fcntl::{OFlag, open},
    libc::CLONE_NEWTIME,
    sched::{CloneFlags, setns, unshare},
    sys::stat::Mode,
    time::ClockId,
    unistd::write,
};
use ratelimit_tests::{Daemon, Testbed, eventually};

use super::{FLOODER, OTHER, VOLLEY, volleys};

const DAY: i64 = 24 * 3600;
const CONFIG: &str = "[default]
rate = '3/hour'
[[rule]]
name = 'banning'
protocol = 'udp'
ports = [53]
rate = '1/hour'
ban = { after = 5, within = '1m', for = '1h' }";

fn start(bed: &Testbed, offset_seconds: i64) -> Daemon {
    let offsets = format!("monotonic {offset_seconds} 500000000");
    let enter = move || -> io::Result<()> {
        let open = |path: &CStr, flags| open(path, flags, Mode::empty());
        let time = CloneFlags::from_bits_retain(CLONE_NEWTIME);
        unshare(time)?;
        write(open(c"/proc/self/timens_offsets", OFlag::O_WRONLY)?, offsets.as_bytes())?;
        Ok(setns(open(c"/proc/self/ns/time_for_children", OFlag::O_RDONLY)?, time)?)
    };
    let mut command = bed.limiter().command("run eth0");
    // SAFETY: between fork and exec, `enter` only makes system calls.
    unsafe { command.pre_exec(enter) };
    bed.start_command(command)
}

#[test]
fn expiries_hold_in_a_time_namespace_and_from_one_to_another() {
    let bed = Testbed::new();
    bed.write_config(CONFIG);
    // No namespace can be further behind.
    let behind = -ClockId::CLOCK_MONOTONIC.now().unwrap().tv_sec();
    let mut daemon = start(&bed, DAY);
    bed.ok(&format!("deny {FLOODER} --for 1h"));
    bed.passes(&bed.udp("192.0.2.1").ports(4000, 53), VOLLEY);

    for offset in [behind, 0, 30 * DAY] {
        bed.ok(&format!("deny {OTHER} --for 1s"));
        daemon.kill();
        eventually("the short deny to expire", || bed.passes(&bed.udp(OTHER), 1) == 1);
        daemon = start(&bed, offset);
        // By a clock that is behind, this would be over at once.
        bed.ok(&format!("allow 192.0.2.2 --for {}s", -behind));
        assert_eq!(volleys(&bed, [FLOODER, "192.0.2.1", "192.0.2.2"]), [0, 0, VOLLEY]);
        bed.ok("unset 192.0.2.2");
        let list = bed.json("list");
        for row in [&list["entries"][0], &list["bans"][0]] {
            assert!((3000..=3600).contains(&row["ends_in"].as_u64().unwrap()), "{offset}: {list}");
        }
    }
}
