//! A hash map whose values cannot be `Copy`, as aya wants them.

use std::{marker::PhantomData, os::fd::AsFd, ptr};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use bytemuck::{Pod, Zeroable};

use super::{
    mapped::OTHER_LAYOUT,
    sys::{self, ElementCommand},
};

const BATCH: usize = 2048;

/// `V` is one of the map types of `ratelimit_common`, for which any bytes are valid.
pub struct BpfHashMap<K, V> {
    map: MapData,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Pod, V: Zeroable> BpfHashMap<K, V> {
    pub fn new(map: MapData) -> Result<Self> {
        let value_size = map.info()?.value_size() as usize;
        ensure!(value_size == size_of::<V>() && has_keys::<K>(&map)?, OTHER_LAYOUT);
        Ok(Self { map, types: PhantomData })
    }

    pub fn get(&self, key: &K) -> Result<Option<V>> {
        let mut value = V::zeroed();
        Ok(self.element(ElementCommand::Lookup, key, &raw mut value)?.then_some(value))
    }

    /// Leaves an element that exists as it is, and then returns `false`.
    pub fn insert(&self, key: &K, value: &V) -> Result<bool> {
        self.element(ElementCommand::Insert, key, ptr::from_ref(value).cast_mut())
    }

    pub fn replace(&self, key: &K, value: &V) -> Result<()> {
        self.element(ElementCommand::Replace, key, ptr::from_ref(value).cast_mut()).map(drop)
    }

    pub fn remove(&self, key: &K) -> Result<bool> {
        self.element(ElementCommand::Delete, key, ptr::null_mut())
    }

    pub fn scan(&self, mut visit: impl FnMut(&K, &V) -> Result<()>) -> Result<()> {
        scan(&self.map, |key, bytes| {
            // SAFETY: `new` has checked that the bytes are a `V`.
            visit(key, &unsafe { bytes.as_ptr().cast::<V>().read_unaligned() })
        })
    }

    fn element(&self, command: ElementCommand, key: &K, value: *mut V) -> Result<bool> {
        let (map, key) = (self.map.fd().as_fd(), ptr::from_ref(key).cast());
        // SAFETY: `new` has checked the sizes of key and value.
        unsafe { sys::element(command, map, key, value.cast()) }.context("cannot use a BPF map")
    }
}

/// Visits every key with the bytes of its value, whatever their layout.
pub fn scan<K: Pod>(map: &MapData, mut visit: impl FnMut(&K, &[u8]) -> Result<()>) -> Result<()> {
    ensure!(has_keys::<K>(map)?, OTHER_LAYOUT);
    let value_size = map.info()?.value_size() as usize;
    let (mut keys, mut values) = (vec![K::zeroed(); BATCH], vec![0u8; BATCH * value_size]);
    let (map, mut cursor, mut more) = (map.fd().as_fd(), 0, true);
    while more {
        let read;
        let buffers = (keys.as_mut_ptr().cast(), values.as_mut_ptr());
        // SAFETY: both buffers hold a batch of this map's keys and values.
        (read, more) =
            unsafe { sys::lookup_batch(map, &mut cursor, buffers.0, buffers.1, BATCH as u32) }
                .context("cannot read a BPF map")?;
        for (key, value) in keys[..read].iter().zip(values.chunks(value_size)) {
            visit(key, value)?;
        }
    }
    Ok(())
}

fn has_keys<K>(map: &MapData) -> Result<bool> {
    Ok(map.info()?.key_size() as usize == size_of::<K>())
}
