//! The sieve, the restart of buckets and the summary of bans.

mod bans;
mod buckets;
mod sieve;
