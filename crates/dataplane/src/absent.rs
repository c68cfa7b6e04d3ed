//! For pins and their folders, which may be missing or vanish at any moment.

use std::io::{self, ErrorKind};

pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
