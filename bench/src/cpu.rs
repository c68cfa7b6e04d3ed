//! Threads on chosen CPUs.

use std::panic;
use std::thread::{Scope, ScopedJoinHandle};

use anyhow::{Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// The first `count` CPUs that this process may use.
pub fn first(count: usize) -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::this())?;
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    let cpus: Vec<_> = cpus.take(count).collect();
    ensure!(cpus.len() == count, "this needs {count} CPUs");
    Ok(cpus)
}

/// Starts `work` on `cpu`. The threads and processes that it starts stay there too.
pub fn spawn_on<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    cpu: usize,
    work: impl FnOnce() -> Result<T> + Send + 'scope,
) -> ScopedJoinHandle<'scope, Result<T>> {
    scope.spawn(move || {
        let mut set = CpuSet::new();
        set.set(cpu)?;
        sched_setaffinity(Pid::from_raw(0), &set)?;
        work()
    })
}

pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|why| panic::resume_unwind(why))
}
