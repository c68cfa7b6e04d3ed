//! Real sockets on lab hosts. None of them waits for ever.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use ratelimit_lab::Host;

pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn udp(host: &Host, address: IpAddr, port: u16) -> UdpSocket {
    let socket = host.run(|| Ok(UdpSocket::bind((address, port))?)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Has `server` answer one datagram of `client` with `size` bytes, which must arrive. Returns the
/// client's address as the server sees it.
#[track_caller]
pub fn ask(client: &UdpSocket, server: &UdpSocket, size: usize) -> SocketAddr {
    client.send_to(b"?", server.local_addr().unwrap()).unwrap();
    let (_, asker) = server.recv_from(&mut [0]).expect("the request");
    tell(server, asker, client, size);
    asker
}

/// Sends `size` bytes to `address`, which must arrive at `receiver`.
#[track_caller]
pub fn tell(sender: &UdpSocket, address: SocketAddr, receiver: &UdpSocket, size: usize) {
    let mut bytes = vec![0; size];
    sender.send_to(&bytes, address).unwrap();
    assert_eq!(receiver.recv(&mut bytes).expect("the datagram"), size);
}

/// A TCP connection.
pub struct Connection {
    pub opener: TcpStream,
    pub acceptor: TcpStream,
    /// Without it, the acceptor would look like an opener to a filter that starts later.
    _listener: TcpListener,
}

impl Connection {
    /// From the host `from` to `address`, which is one of the host `to`.
    #[track_caller]
    pub fn open(from: &Host, to: &Host, address: IpAddr) -> Self {
        let listener = to.run(|| Ok(TcpListener::bind((address, 0))?)).unwrap();
        let address = listener.local_addr().unwrap();
        Self::to(from, address, listener)
    }

    /// `address` must lead to `listener`.
    #[track_caller]
    pub fn to(from: &Host, address: SocketAddr, listener: TcpListener) -> Self {
        let opener = from.run(|| Ok(TcpStream::connect_timeout(&address, PATIENCE)?)).unwrap();
        Self { opener, acceptor: listener.accept().unwrap().0, _listener: listener }
    }

    #[track_caller]
    pub fn download(&self, megabytes: u64) {
        transfer(&self.acceptor, &self.opener, megabytes);
    }

    #[track_caller]
    pub fn upload(&self, megabytes: u64) {
        transfer(&self.opener, &self.acceptor, megabytes);
    }
}

#[track_caller]
pub fn transfer(mut from: &TcpStream, to: &TcpStream, megabytes: u64) {
    to.set_read_timeout(Some(PATIENCE)).unwrap();
    from.set_write_timeout(Some(PATIENCE)).unwrap();
    thread::scope(|scope| {
        let megabyte = vec![0; 1_000_000];
        scope.spawn(move || (0..megabytes).for_each(|_| from.write_all(&megabyte).unwrap()));
        let received = io::copy(&mut to.take(megabytes * 1_000_000), &mut io::sink());
        assert_eq!(received.unwrap(), megabytes * 1_000_000);
    });
}
