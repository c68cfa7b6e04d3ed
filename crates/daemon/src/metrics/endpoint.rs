//! The listening socket, which a reload can move, and its connections.

use std::{
    convert::Infallible,
    future::poll_fn,
    io::{self, ErrorKind},
    net::SocketAddr,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use anyhow::{Result, anyhow};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use nix::sys::socket::{setsockopt, sockopt::IpFreebind};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    task::yield_now,
    time::{sleep, timeout},
};
use tracing::{error, info, warn};

use super::{Snapshot, connection_limit::ConnectionLimit, pages::Pages};

/// For the request and the answer together. It is also Prometheus's default timeout.
const TIME_TO_SCRAPE: Duration = Duration::from_secs(10);
const MAX_REQUEST: usize = 16 << 10;
const BACKLOG: u32 = 1024;

#[derive(Clone, Default)]
pub struct Endpoint(watch::Sender<Option<Listening>>);

struct Listening {
    /// As configured, which may be with port 0.
    address: SocketAddr,
    listener: TcpListener,
}

/// What to do about an address that the host does not have.
#[derive(Clone, Copy, PartialEq)]
pub enum Absent {
    Refuse,
    /// Bind to it anyway. At boot the daemon starts before the network has its addresses.
    Await,
}

impl Endpoint {
    /// Moves to `address`, or closes if that is `None`, and then runs `work`. If either fails, it
    /// moves back.
    pub fn move_along_with<T>(
        &self,
        address: Option<SocketAddr>,
        absent: Absent,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let old = self.0.borrow().as_ref().map(|it| it.address);
        if address == old {
            return work();
        }
        let result = self.listen(address, absent).and_then(|()| work());
        match (&result, address) {
            (Ok(_), Some(address)) => info!("serving metrics on http://{address}/metrics"),
            (Ok(_), None) => info!("no longer serving metrics"),
            (Err(_), _) => self.listen(old, Absent::Await).unwrap_or_else(|it| error!("{it}")),
        }
        result
    }

    fn listen(&self, address: Option<SocketAddr>, absent: Absent) -> Result<()> {
        // Closed first, since 0.0.0.0:9464 cannot be bound while 127.0.0.1:9464 is.
        self.0.send_replace(None);
        let Some(address) = address else { return Ok(()) };
        let listener = match bind(address, Absent::Refuse) {
            Err(cause)
                if cause.kind() == ErrorKind::AddrNotAvailable && absent == Absent::Await =>
            {
                warn!("this host does not have {}; metrics wait until it does", address.ip());
                bind(address, absent)
            }
            result => result,
        };
        let listener = listener.map_err(|cause| {
            let remedy = match cause.kind() {
                ErrorKind::AddrNotAvailable => "give an address of this host",
                ErrorKind::PermissionDenied => "give a port above 1023",
                _ => "give another address or port",
            };
            anyhow!("cannot serve metrics on {address}: {cause}; {remedy}")
        })?;
        self.0.send_replace(Some(Listening { address, listener }));
        Ok(())
    }

    /// Serves requests for ever. `take` supplies the figures.
    pub fn serve<T, F>(&self, take: T) -> impl Future<Output = Result<()>> + use<T, F>
    where
        T: Fn() -> F + Send + Sync + 'static,
        F: Future<Output = Result<Snapshot>> + Send + 'static,
    {
        let (mut listening, pages) = (self.0.subscribe(), Arc::new(Pages::new(take)));
        async move {
            let (mut moves, mut limit) = (listening.clone(), ConnectionLimit::default());
            loop {
                let accept = poll_fn(|context| match &*listening.borrow_and_update() {
                    Some(Listening { listener, .. }) => listener.poll_accept(context),
                    None => Poll::Pending,
                });
                tokio::select! {
                    moved = moves.changed() => moved?,
                    accepted = accept => match accepted {
                        Ok((stream, peer)) => limit.spawn(peer.ip(), answer(stream, pages.clone())),
                        // Out of file descriptors. The control socket logs that already.
                        Err(_) => sleep(Duration::from_millis(100)).await,
                    },
                }
                // Lets the new connection be read before later ones can push it out.
                yield_now().await;
            }
        }
    }
}

fn bind(address: SocketAddr, absent: Absent) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    setsockopt(&socket, IpFreebind, &(absent == Absent::Await))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Answers one request. Errors are not logged, since any client could fill the log with them.
async fn answer<T, F>(stream: TcpStream, pages: Arc<Pages<T>>)
where
    T: Fn() -> F,
    F: Future<Output = Result<Snapshot>>,
{
    let service = service_fn(|request| async { Ok::<_, Infallible>(pages.respond(request).await) });
    let connection = (http1::Builder::new().keep_alive(false).half_close(true))
        .max_buf_size(MAX_REQUEST)
        .serve_connection(TokioIo::new(stream), service);
    timeout(TIME_TO_SCRAPE, connection).await.ok();
}
