//! Chooses between a file and its last good copy, and unpacks the one chosen.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{FileState, ListReport, copies};
use crate::{
    files::{self, Draft, compressed::Compression},
    value::printable,
};

/// Of a file, before and after unpacking.
const MAX_BYTES: u64 = 1 << 30;

/// Why the lists are read. The paths name the directory of the last good copies.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// A bad file is an error, and nothing is written.
    Check,
    /// A start or a reload. The last good copy stands in for a bad or missing file.
    Enforce(&'a Path),
    /// The host's addresses changed. The lists of these reports are read again from their copies.
    Rebuild(&'a Path, &'a [ListReport]),
}

/// A file to parse, as often as needed.
pub struct Input<'a> {
    file: &'a File,
    compression: Compression,
    /// For messages.
    pub path: &'a Path,
}

impl<'a> Input<'a> {
    fn new(file: &'a File, path: &'a Path) -> Result<Self> {
        let input = Self { file, compression: Compression::of(file)?, path };
        // Unpacking alone is many times faster than parsing, so this refuses a bomb quickly.
        if input.compression != Compression::None {
            let path = printable(path.display());
            match io::copy(&mut input.bytes()?.take(MAX_BYTES + 1), &mut io::sink()) {
                Ok(..=MAX_BYTES) => {}
                Ok(_) => bail!("{path}: unpacked, it is larger than the limit of 1 GiB"),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    bail!("{path}: the compressed file is cut off; download it again")
                }
                Err(error) => bail!("{path}: cannot unpack it ({error}); download it again"),
            }
        }
        Ok(input)
    }

    /// The unpacked content, from its start.
    pub fn bytes(&self) -> io::Result<impl Read + 'a> {
        let mut file = self.file;
        file.rewind()?;
        Ok(self.compression.unpack(file))
    }
}

pub struct Files<'a> {
    pub occasion: Occasion<'a>,
    /// The next copies of the files that were found good, by the files' paths.
    pub drafts: Vec<(PathBuf, Draft)>,
}

impl Files<'_> {
    pub fn read<T>(
        &mut self,
        path: &Path,
        parse: impl Fn(&Input) -> Result<T>,
    ) -> Result<(T, FileState)> {
        let parse_file = |path: &Path| parse(&Input::new(&open(path)?, path)?);
        match self.occasion {
            Occasion::Check => Ok((parse_file(path)?, FileState::default())),
            Occasion::Enforce(directory) => {
                let copy = copies::path(directory, path);
                self.read_and_copy(path, &copy, &parse).or_else(|cause| {
                    let state =
                        FileState { fallback: Some(format!("{cause:#}")), not_copied: None };
                    parse_file(&copy).map(|parsed| (parsed, state)).map_err(|_| cause)
                })
            }
            Occasion::Rebuild(directory, earlier) => {
                let report = earlier.iter().find(|report| report.file.as_deref() == Some(path));
                let state = report.map(|report| report.state.clone()).unwrap_or_default();
                match state.not_copied {
                    None => Ok((parse_file(&copies::path(directory, path))?, state)),
                    Some(_) => Ok((parse_file(path)?, state)),
                }
            }
        }
    }

    /// Parses the draft of the copy, so that what is kept is exactly what was found good.
    fn read_and_copy<T>(
        &mut self,
        path: &Path,
        copy: &Path,
        parse: impl Fn(&Input) -> Result<T>,
    ) -> Result<(T, FileState)> {
        let file = open(path)?;
        match copies::draft(&file, copy) {
            Ok(draft) => {
                let parsed = parse(&Input::new(draft.file(), path)?)?;
                self.drafts.push((path.to_owned(), draft));
                Ok((parsed, FileState::default()))
            }
            // A full disk is no reason to go without the list.
            Err(error) => {
                let state = FileState { fallback: None, not_copied: Some(error.to_string()) };
                Ok((parse(&Input::new(&file, path)?)?, state))
            }
        }
    }
}

fn open(path: &Path) -> Result<File> {
    files::text::open(path, MAX_BYTES)
        .with_context(|| format!("cannot read {}", printable(path.display())))
}
