//! What the program remembers, but for the meters themselves.

mod bans;
mod buckets;
mod instalments;
mod listeners;
mod sieve;
