//! Bounds-checked reading, in the form that the verifier recognises.

use aya_ebpf::programs::XdpContext;
use ratelimit_common::opaque::opaque;

#[derive(Clone, Copy)]
pub struct Cursor {
    at: usize,
    end: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn new(ctx: &XdpContext) -> Self {
        Self { at: ctx.data(), end: ctx.data_end() }
    }

    /// In the frame's first buffer.
    #[inline(always)]
    pub fn remaining(&self) -> u32 {
        // The verifier allows no 32-bit arithmetic on pointers.
        opaque(self.end.wrapping_sub(self.at) as u64) as u32
    }

    /// `T` must be a header: valid for any bytes, at any even address.
    #[inline(always)]
    pub fn peek<T>(&self) -> Option<&'static T> {
        const { assert!(align_of::<T>() <= 2) };
        if core::intrinsics::unlikely(self.at + size_of::<T>() > self.end) {
            return None;
        }
        // SAFETY: the bytes are within the frame, which outlives this run of the program.
        Some(unsafe { &*(self.at as *const T) })
    }

    #[inline(always)]
    pub fn take<T>(&mut self) -> Option<&'static T> {
        let header = self.peek()?;
        *self = self.skipping(size_of::<T>());
        Some(header)
    }

    #[inline(always)]
    pub fn skipping(self, bytes: usize) -> Self {
        Self { at: self.at + bytes, ..self }
    }
}

pub trait BigEndian: Copy {
    fn to_native(self) -> Self;
}

macro_rules! big_endian {
    ($($number:ty),*) => {$(
        impl BigEndian for $number {
            #[inline(always)]
            fn to_native(self) -> Self {
                Self::from_be(self)
            }
        }
    )*};
}
big_endian!(u16, u32, u64);

/// Reads a header field with one load. The compiler would take it a byte at a time.
#[inline(always)]
pub fn number<T: BigEndian, const N: usize>(field: &[u8; N]) -> T {
    const { assert!(size_of::<T>() == N) };
    // SAFETY: the sizes agree. BPF has one load instruction for any alignment, and the verifier
    // refuses the program on a processor that cannot do this one.
    unsafe { field.as_ptr().cast::<T>().read_volatile() }.to_native()
}
