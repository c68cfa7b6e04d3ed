//! The host's TCP connections.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    net::IpAddr,
};

/// Calls `visit` with the local port and the remote address of each socket.
pub fn for_each_tcp(mut visit: impl FnMut(u16, IpAddr)) -> io::Result<()> {
    for table in ["tcp", "tcp6"] {
        let file = match File::open(format!("/proc/thread-self/net/{table}")) {
            // IPv6 can be turned off.
            Err(error) if error.kind() == io::ErrorKind::NotFound && table == "tcp6" => continue,
            file => file?,
        };
        for line in BufReader::new(file).lines().skip(1) {
            let (port, peer) = parse(&line?).ok_or(io::ErrorKind::InvalidData)?;
            visit(port, peer);
        }
    }
    Ok(())
}

fn parse(line: &str) -> Option<(u16, IpAddr)> {
    let mut ends = line.split_whitespace().skip(1).map(|end| end.split_once(':'));
    let ((_, port), (peer, _)) = (ends.next()??, ends.next()??);
    // The kernel prints each 32 bits of an address as a number in its own byte order.
    let word = |at: usize| u32::from_str_radix(peer.get(8 * at..8 * at + 8)?, 16).ok();
    let peer = match peer.len() {
        8 => IpAddr::from(word(0)?.to_ne_bytes()),
        _ => bytemuck::cast::<_, [u8; 16]>([word(0)?, word(1)?, word(2)?, word(3)?]).into(),
    };
    Some((u16::from_str_radix(port, 16).ok()?, peer.to_canonical()))
}
