//! The four algorithms against naive references, on a fake clock.

mod cases;
mod clock;
mod properties;
mod reference;
mod subject;
mod threads;
