//! No packet goes unfiltered while one daemon follows another.

use std::{thread, time::Duration};

use ratelimit_tests::{Counters, Signal, Testbed, repeat_during};

const LIMIT: &str = "--rate 1/day --burst 20";
const BATCH: usize = 16;

#[test]
fn crashes_and_restarts_let_no_extra_packet_through() {
    for mode in ["native", "generic"] {
        let (bed, flags) = (Testbed::new(), format!("{LIMIT} --mode {mode}"));
        let mut daemon = bed.start(&flags);
        let (batch, mut sent) = (vec![bed.udp("203.0.113.7").frame().unwrap(); BATCH], 0);
        let restarts = || {
            for signal in [Signal::SIGKILL, Signal::SIGUSR2, Signal::SIGKILL] {
                daemon.end(signal);
                daemon = bed.start(&flags);
                bed.ok("reload");
            }
        };
        let delivered = bed.wire.deliver(|sender| {
            let send = || {
                sender.send(&batch).unwrap();
                thread::sleep(Duration::from_micros(50));
            };
            sent = repeat_during(send, restarts) * BATCH as u64;
            Ok(sent)
        });
        assert_eq!(delivered.unwrap().packets, 20, "{mode}");
        assert_eq!(bed.counters(), Counters { passed: 20, dropped: sent - 20, would_drop: 0 });
    }
}
