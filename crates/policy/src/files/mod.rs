//! Reading the files that people write, and writing those that must survive a crash.

pub mod compressed;
mod draft;
pub mod text;

pub use draft::Draft;
