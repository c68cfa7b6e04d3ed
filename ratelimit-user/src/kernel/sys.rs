//! The `bpf()` commands that aya lacks, or offers only for types that are `Copy`.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use aya_obj::generated::{bpf_attr, bpf_cmd};

/// # Safety
/// Every address that `fill` puts in the attributes must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> (io::Result<i32>, bpf_attr) {
    // SAFETY: the attributes are integers, and the kernel wants the unused ones zero.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attr);
    // SAFETY: the size is that of the attributes; the caller vouches for what they point to.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of_val(&attr)) };
    (if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }, attr)
}

fn number(fd: BorrowedFd) -> u32 {
    fd.as_raw_fd() as u32
}

/// `false` where the key is absent, or present for an insert.
fn unless_key_is_wrong(result: io::Result<i32>) -> io::Result<bool> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EEXIST)) => {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

#[derive(Clone, Copy)]
pub enum ElementCommand {
    Lookup,
    Insert,
    Replace,
    Delete,
}

/// # Safety
/// `key` and `value` must be as long as the map's. A delete takes a null `value`.
pub unsafe fn element(
    command: ElementCommand,
    map: BorrowedFd,
    key: *const u8,
    value: *mut u8,
) -> io::Result<bool> {
    let (command, flags) = match command {
        ElementCommand::Lookup => (bpf_cmd::BPF_MAP_LOOKUP_ELEM, 0),
        ElementCommand::Insert => (bpf_cmd::BPF_MAP_UPDATE_ELEM, aya_obj::generated::BPF_NOEXIST),
        ElementCommand::Replace => (bpf_cmd::BPF_MAP_UPDATE_ELEM, 0),
        ElementCommand::Delete => (bpf_cmd::BPF_MAP_DELETE_ELEM, 0),
    };
    let fill = |attr: &mut bpf_attr| {
        attr.__bindgen_anon_2.map_fd = number(map);
        attr.__bindgen_anon_2.key = key as u64;
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value as u64;
        attr.__bindgen_anon_2.flags = flags.into();
    };
    // SAFETY: the caller vouches for both addresses.
    unless_key_is_wrong(unsafe { bpf(command, fill) }.0)
}

/// Reads up to `count` elements from the bucket `cursor` on, and moves the cursor. Unlike a walk
/// by key, this never restarts when the map changes. Returns how many, and whether more follow.
///
/// # Safety
/// `keys` and `values` must have room for `count` of the map's.
pub unsafe fn lookup_batch(
    map: BorrowedFd,
    cursor: &mut u32,
    keys: *mut u8,
    values: *mut u8,
    count: u32,
) -> io::Result<(usize, bool)> {
    let cursor = std::ptr::from_mut(cursor) as u64;
    let fill = |attr: &mut bpf_attr| {
        attr.batch.map_fd = number(map);
        (attr.batch.in_batch, attr.batch.out_batch) = (cursor, cursor);
        (attr.batch.keys, attr.batch.values) = (keys as u64, values as u64);
        attr.batch.count = count;
    };
    // SAFETY: a hash map's cursor is 32 bits; the caller vouches for the buffers.
    let (result, attr) = unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, fill) };
    // SAFETY: this is the variant that was filled in.
    let read = unsafe { attr.batch.count };
    Ok((read as usize, unless_key_is_wrong(result)?))
}

/// Runs an XDP program on one frame and returns its action.
pub fn test_run(program: BorrowedFd, frame: &[u8]) -> io::Result<u32> {
    let fill = |attr: &mut bpf_attr| {
        attr.test.prog_fd = number(program);
        (attr.test.data_in, attr.test.data_size_in) = (frame.as_ptr() as u64, frame.len() as u32);
    };
    // SAFETY: the kernel only reads the frame, within the given size.
    let (result, attr) = unsafe { bpf(bpf_cmd::BPF_PROG_TEST_RUN, fill) };
    // SAFETY: this is the variant that was filled in.
    result.map(|_| unsafe { attr.test.retval })
}
