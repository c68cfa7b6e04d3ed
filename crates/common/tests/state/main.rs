//! What the program remembers, but for the meters themselves.

mod admission;
mod bans;
mod buckets;
