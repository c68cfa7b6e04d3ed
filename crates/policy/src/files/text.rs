//! Reads files that people wrote or downloaded.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Opens a regular file of at most `max_bytes`.
pub fn open(path: &Path, max_bytes: u64) -> Result<File> {
    // Before opening, since opening a pipe waits for its writer.
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= max_bytes, "it is larger than the limit of {} KiB", max_bytes >> 10);
    Ok(File::open(path)?)
}

/// `bytes` as UTF-8 without a byte order mark.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(bytes)
}

pub fn read(path: &Path, max_bytes: u64) -> Result<String> {
    Ok(std::io::read_to_string(decode(open(path, max_bytes)?))?)
}
