//! The real program under test runs, and the real commands. These tests also run on Debian's
//! kernels in a slow emulator that has only busybox and iproute2, so none depends on speed.

mod buffers;
mod bytecode;
mod capture;
mod commands;
mod hook;
mod monitoring;
mod own_connections;
mod replay;
mod suggest;
mod urgent_packets;
