//! The verifier follows only some of the forms that the compiler may give to a computation.

/// Hides what the compiler knows about a number, at no cost.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    let value = {
        let mut value = value;
        // SAFETY: it moves a register to itself. (No instruction at all would spoil the line table.)
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(pure, nomem, nostack)) };
        value
    };
    value
}

/// Indexes under a mask, which is the one bound that every verifier follows.
#[inline(always)]
pub fn element<T, const N: usize>(array: &[T; N], index: impl Into<u64>) -> &T {
    const { assert!(N.is_power_of_two()) };
    &array[opaque(index.into()) as usize % N]
}

/// Tests a global function's argument for null, which the verifier demands and the compiler omits.
#[inline(always)]
pub fn checked<T>(argument: &T) -> Option<&T> {
    // SAFETY: the pointer is the reference.
    unsafe { (opaque(core::ptr::from_ref(argument) as u64) as *const T).as_ref() }
}

#[inline(always)]
pub fn checked_mut<T>(argument: &mut T) -> Option<&mut T> {
    // SAFETY: the pointer is the reference.
    unsafe { (opaque(core::ptr::from_mut(argument) as u64) as *mut T).as_mut() }
}
