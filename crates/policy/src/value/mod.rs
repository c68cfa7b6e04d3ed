//! The values that users type. Each is parsed from text, and prints as text that parses to the same
//! value. Parsing refuses what the data plane cannot enforce.

mod bytes;
mod choice;
mod escape;
mod geo;
mod name;
mod number;
mod ports;
mod rate;
mod source;
mod span;
#[cfg(test)]
mod tests;
mod text;

pub use bytes::{Bandwidth, ByteSize};
pub use choice::{Algorithm, Mode};
pub use escape::{printable, printable_json, quoted};
pub use geo::{Asn, Country};
pub use name::{RuleName, Tag};
pub use ports::Ports;
pub use rate::{Burst, Rate};
pub use source::Source;
pub use span::Span;
pub use text::{TextVisitor, serde_as_text};
