//! Keeps the daemon small between the jobs that need much memory.

/// Makes glibc return large blocks to the kernel as soon as they are freed. By default it starts to
/// keep them.
pub fn keep_small() {
    // SAFETY: these only set parameters of the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Returns freed small blocks to the kernel.
pub fn give_back() {
    // SAFETY: this touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
