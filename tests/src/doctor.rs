//! Reads what `doctor` finds, and follows its advice.

use ratelimit_lab::{Host, Limiter, output_of};
use serde_json::Value;

use crate::Outcome;

/// All that is not in order, for the host and for `interface`.
#[track_caller]
pub fn findings(outcome: &Outcome, interface: &str) -> Vec<Value> {
    let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let all = [&report["host"], &report["interfaces"][interface]].map(|it| it.as_array().unwrap());
    let found: Vec<_> = all.into_iter().flatten().filter(|it| it["severity"] != "ok").collect();
    let fatal = found.iter().any(|it| it["severity"] == "problem");
    assert_eq!(outcome.code, i32::from(fatal), "{outcome:?}");
    found.into_iter().cloned().collect()
}

#[track_caller]
pub fn examine(host: &Host, interface: &str) -> Vec<Value> {
    let mut doctor =
        Limiter::from_env(host).unwrap().command(&format!("doctor {interface} --json"));
    findings(&Outcome::of(&mut doctor), interface)
}

/// Runs the command in `fix` on `host`, whose mounts and interfaces are its own.
#[track_caller]
pub fn follow(host: &Host, fix: &str) {
    let command = fix.split('`').find_map(|part| part.strip_prefix("sudo ")).expect(fix);
    output_of(host.command("sh").args(["-c", command])).unwrap();
}
