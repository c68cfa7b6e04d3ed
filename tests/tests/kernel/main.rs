//! The real binary in the real kernel, with no other program.

mod capture;
mod replay;
mod suggest;
