//! Accepts connections, and drops those whose client has stopped reading, so that none can keep others out.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Mutex, PoisonError, atomic::Ordering},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
};
use mlpkg_system::{files, interrupt};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpSocket, TcpStream},
    task::JoinHandle,
};

use super::Server;

/// Each may also hold a file open. Further ones wait to be accepted.
const MAX_CONNECTIONS: u64 = 2048;
const SPARE_FILES: u64 = 64;
/// What one connection may buffer, which also limits a request's head.
const BUFFER_SIZE: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client may take no byte: at any time, and while others wait for its place.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const STALL_TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(1);

/// When a connection last sent something.
#[derive(Clone)]
struct LastWrite(Arc<Mutex<Instant>>);

impl LastWrite {
    fn age(&self) -> Duration {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }

    fn note(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        }
        written
    }
}

struct WatchedStream {
    stream: TcpStream,
    last_write: LastWrite,
}

impl AsyncRead for WatchedStream {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context<'_>, to: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, to)
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(task, bytes);
        self.last_write.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(task, pieces);
        self.last_write.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

struct Connection {
    task: JoinHandle<()>,
    last_write: LastWrite,
}

/// A client that finds the queue full tries again only after a second.
pub(super) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows it would let two servers have one port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(MAX_CONNECTIONS as u32)
}

pub(super) async fn accept(server: Arc<Server>, listener: TcpListener, shutdown: &GracefulShutdown) {
    let places = files::allow_open(2 * MAX_CONNECTIONS + SPARE_FILES).saturating_sub(SPARE_FILES) / 2;
    let places = places.max(1) as usize;
    let mut open: Vec<Connection> = Vec::new();
    loop {
        open.retain(|connection| !connection.task.is_finished());
        let timeout = if open.len() >= places { STALL_TIMEOUT_WHEN_FULL } else { STALL_TIMEOUT };
        let slowest = open.iter().enumerate().map(|(position, one)| (one.last_write.age(), position)).max();
        if let Some((age, position)) = slowest
            && age > timeout
        {
            let task = open.swap_remove(position).task;
            task.abort();
            // Its files are closed only then.
            let _ = task.await;
            continue;
        }
        server.open_connections.store(open.len(), Ordering::Relaxed);
        if open.len() >= places {
            tokio::time::sleep(interrupt::POLL).await;
            continue;
        }
        match tokio::time::timeout(STALL_TIMEOUT_WHEN_FULL, listener.accept()).await {
            Ok(Ok((stream, peer))) => open.push(start(server.clone(), stream, peer, shutdown)),
            // Most likely it is out of file descriptors, which passes.
            Ok(Err(_)) => tokio::time::sleep(interrupt::POLL).await,
            Err(_) => {}
        }
    }
}

fn start(server: Arc<Server>, stream: TcpStream, peer: SocketAddr, shutdown: &GracefulShutdown) -> Connection {
    let _ = stream.set_nodelay(true);
    // Or else the kernel takes megabytes for each client that reads nothing.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(2 * BUFFER_SIZE as u32);
    let last_write = LastWrite(Arc::new(Mutex::new(Instant::now())));
    let stream = WatchedStream { stream, last_write: last_write.clone() };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(BUFFER_SIZE)
        .serve_connection(TokioIo::new(stream), service_fn(move |request| server.clone().answer(request, peer)));
    let connection = shutdown.watch(connection);
    Connection { task: tokio::spawn(async move { drop(connection.await) }), last_write }
}
