//! Work that runs at the same time as other work.

use std::{sync::Barrier, thread};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};

/// Runs `work` on `count` threads that start together, each on a CPU of its own and with its number.
pub fn on_cpus<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread).unwrap();
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap());
    let cpus: Vec<_> = cpus.take(count).collect();
    assert_eq!(cpus.len(), count, "this test needs {count} CPUs");
    let start = Barrier::new(count);
    let pinned = |number: usize| {
        let mut only = CpuSet::new();
        only.set(cpus[number]).unwrap();
        sched_setaffinity(this_thread, &only).unwrap();
        start.wait();
        work(number)
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..count).map(|number| scope.spawn(move || pinned(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Calls `round` again and again, from before `work` starts until after it ends. Returns how often.
pub fn repeat_during(mut round: impl FnMut(), work: impl FnOnce() + Send) -> u64 {
    round();
    let mut rounds = 2;
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            round();
            rounds += 1;
        }
    });
    round();
    rounds
}
