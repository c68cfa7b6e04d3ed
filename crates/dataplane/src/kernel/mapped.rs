//! An array map in this process's memory.

use std::{
    marker::PhantomData,
    ops::Deref,
    os::fd::{AsFd, AsRawFd},
    slice,
};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};

pub const OTHER_LAYOUT: &str = "a pinned map is not in the form that its name promises; run `ratelimit detach` and start again";

/// Its pages count towards the daemon's resident size, so large maps are mapped only while read.
///
/// `T` is one of the map types of `ratelimit_common`: any bytes are valid for it, and whatever
/// the program changes is in a `Shared`.
pub struct Mapped<T> {
    memory: MmapRaw,
    element: PhantomData<T>,
}

impl<T: Zeroable + Sync> Mapped<T> {
    pub fn new(map: &MapData) -> Result<Self> {
        let info = map.info()?;
        let stride = (info.value_size() as usize).next_multiple_of(8);
        ensure!(stride == size_of::<T>(), OTHER_LAYOUT);
        let memory = (MmapOptions::new().len(stride * info.max_entries() as usize))
            .map_raw(map.fd().as_fd().as_raw_fd())
            .context("cannot map a BPF array into memory")?;
        Ok(Self { memory, element: PhantomData })
    }

    /// Overwrites a part that the program is not reading.
    pub fn write<U: Pod>(&mut self, part: impl FnOnce(&[T]) -> &U, value: &U) {
        let offset = std::ptr::from_ref(part(self)).addr().wrapping_sub(self.as_ptr().addr());
        self.write_bytes(offset, bytemuck::bytes_of(value));
    }

    pub fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        // SAFETY: the mapping is writable, and `&mut self` rules out other references into it.
        let memory =
            unsafe { slice::from_raw_parts_mut(self.memory.as_mut_ptr(), self.memory.len()) };
        memory[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl<T> Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and holds whole `T`s.
        unsafe {
            slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / size_of::<T>())
        }
    }
}
