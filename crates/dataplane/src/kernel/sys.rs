//! The `bpf()` commands that aya lacks, or offers only for types that are `Copy`.

use std::{
    ffi::CString,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_link_info};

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

pub fn detach_link(link: BorrowedFd) -> io::Result<()> {
    let fill = |attr: &mut bpf_attr| attr.link_detach.link_fd = number(link);
    // SAFETY: no addresses are passed.
    unsafe { bpf(bpf_cmd::BPF_LINK_DETACH, fill) }.0.map(drop)
}

/// The id of an XDP or tcx link's program, and the index of its interface: 0 once it has none.
pub fn link_info(link: BorrowedFd) -> io::Result<(u32, u32)> {
    // SAFETY: the structure holds only integers.
    let mut info: bpf_link_info = unsafe { std::mem::zeroed() };
    let fill = |attr: &mut bpf_attr| {
        attr.info.bpf_fd = number(link);
        (attr.info.info, attr.info.info_len) = (&raw mut info as u64, size_of_val(&info) as u32);
    };
    // SAFETY: the kernel writes to `info` within the given size.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, fill) }.0?;
    // SAFETY: every variant is made of integers. Those of XDP and tcx start alike.
    Ok((info.prog_id, unsafe { info.__bindgen_anon_1.xdp.ifindex }))
}

pub fn open_pin(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let fill = |attr: &mut bpf_attr| attr.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    // SAFETY: the kernel only reads `path`, which outlives the call, and returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_OBJ_GET, fill).0?)) }
}

/// Not to be guessed from outside: std seeds its hashers from the kernel's random source.
pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
