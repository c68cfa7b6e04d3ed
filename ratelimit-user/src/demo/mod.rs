//! `ratelimit demo`: runs this binary on a test host, and floods that host.
//!
//! The hosts are anonymous namespaces and the daemon dies with this process. So nothing is left to
//! clean up, however the demo ends.

mod phase;

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use ratelimit_lab::{Counters, Limiter, Wire, WireOptions};
use serde_json::json;

use self::phase::{CLIENTS, Phase};

const FIRST_LIMIT: &str = "--rate 1000 --burst 100";
const CHANGE: &str = "set --rate 200";

pub fn run(json: bool) -> Result<()> {
    let wire = Wire::new(WireOptions::default())?;
    let limiter = Limiter::new(std::env::current_exe()?, wire.server());
    let say = |text: &str| if json { Ok(()) } else { writeln!(stdout(), "{text}") };
    let measure = |command: Option<&str>| -> Result<Phase> {
        let phase = Phase::measure(&wire, command)?;
        say(&phase.to_string())?;
        Ok(phase)
    };

    say("Two clients send UDP to a test host, all in private network namespaces:")?;
    for client in CLIENTS {
        say(&format!("  {client}"))?;
    }
    say("\nWith no limiter:")?;
    let open = measure(None)?;

    let arguments = format!("{} {FIRST_LIMIT}", wire.interface());
    let run = format!("run {arguments}");
    say(&format!("$ ratelimit {run}"))?;
    let _daemon = limiter.start(&arguments)?;
    let limited = measure(Some(&run))?;

    say(&format!("$ ratelimit {CHANGE}\n{}", limiter.text(CHANGE)?.trim_end()))?;
    let lowered = measure(Some(CHANGE))?;

    say(&format!("$ ratelimit stats\n{}", limiter.text("stats")?))?;
    let stats = limiter.json("stats")?;
    let (counted, seen) = (Counters::from_stats(&stats)?, phase::sum(&[&limited, &lowered]));
    ensure!(counted == seen, "the limiter reports {counted:?}, but the test host saw {seen:?}");
    say("The limiter's counters match what the test host received, to the packet.")?;
    say("To protect a real interface: sudo ratelimit run eth0 --rate 1000")?;

    if json {
        let report = json!({ "phases": [open, limited, lowered], "stats": stats });
        writeln!(stdout(), "{report}")?;
    }
    Ok(())
}
