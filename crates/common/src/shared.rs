//! Memory that other CPUs, or the other side of the kernel boundary, change at any time.

use core::cell::UnsafeCell;

use bytemuck::Zeroable;

use crate::opaque::opaque;

/// Plain data that is read anew at each access. Only values of more than eight bytes can tear.
#[repr(transparent)]
#[derive(Zeroable)]
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: it lends no references, and is used only for types that any bytes are valid for.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    #[inline(always)]
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the pointer comes from a live cell.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: the pointer comes from a live cell, which lends no references.
        unsafe { self.0.get().write_volatile(value) }
    }
}

impl<T> Shared<T> {
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.0.get()
    }
}

impl<T: Copy + PartialEq> Shared<T> {
    /// Leaves the cache line clean, and so shared between CPUs, if nothing changes.
    #[inline(always)]
    pub fn update(&self, value: T) {
        if self.get() != value {
            self.set(value);
        }
    }
}

/// A shared word with atomic operations.
pub type Word = Shared<u64>;

#[cfg(target_arch = "bpf")]
impl Word {
    #[inline(always)]
    pub fn replace(&self, old: u64, new: u64) -> bool {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};
        // SAFETY: the pointer comes from a live, aligned cell.
        unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.get(), old, new).1 }
    }

    #[inline(always)]
    pub fn add(&self, amount: u64) -> u64 {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xadd};
        // SAFETY: the pointer comes from a live, aligned cell.
        unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.0.get(), amount) }
    }
}

#[cfg(not(target_arch = "bpf"))]
impl Word {
    /// Compare and swap; tells whether the word held `old`.
    pub fn replace(&self, old: u64, new: u64) -> bool {
        use core::sync::atomic::Ordering::SeqCst;
        self.atomic().compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    /// Adds, wrapping, and returns the value before.
    pub fn add(&self, amount: u64) -> u64 {
        self.atomic().fetch_add(amount, core::sync::atomic::Ordering::SeqCst)
    }

    fn atomic(&self) -> &core::sync::atomic::AtomicU64 {
        // SAFETY: the pointer comes from a live, aligned cell.
        unsafe { core::sync::atomic::AtomicU64::from_ptr(self.0.get()) }
    }
}

/// The verifier needs a bound on every loop. A round fails only when another CPU succeeds.
const SWAP_ROUNDS: u64 = 16;

impl Word {
    /// Replaces the value by what `change` makes of it, unless that is `None`. Tells whether it did.
    #[inline(always)]
    pub fn change(&self, mut change: impl FnMut(u64) -> Option<u64>) -> bool {
        for _ in 0..opaque(SWAP_ROUNDS) {
            let old = self.get();
            let Some(new) = change(old) else { return false };
            if self.replace(old, new) {
                return true;
            }
        }
        false
    }

    #[inline(always)]
    pub fn subtract(&self, amount: u64) {
        self.add(amount.wrapping_neg());
    }

    /// Sets bit `index % 64`.
    #[inline(always)]
    pub fn set_bit(&self, index: u32) {
        let bit = 1 << (index % 64);
        self.change(|bits| (bits & bit == 0).then_some(bits | bit));
    }
}
