//! Private network namespaces and packets.
