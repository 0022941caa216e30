//! Connecting lapin through a socket of our own, so that we choose the address and see the bytes.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::io::{AsyncRead, AsyncWrite};
use futures_util::{Stream, future};
use lapin::tcp::{AsyncTcpStream, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Connection, ConnectionProperties};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncReadCompatExt;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}

pub(super) type Socket = Box<dyn Duplex>;

pub(super) async fn connect(
    uri: &AMQPUri,
    address: SocketAddr,
    tls: &OwnedTLSConfig,
) -> io::Result<Socket> {
    let tcp = TcpStream::connect(address).await?;
    tcp.set_nodelay(true)?;
    let plain = AsyncTcpStream::Plain(tcp.compat());
    Ok(Box::new(match uri.scheme {
        AMQPScheme::AMQP => plain,
        AMQPScheme::AMQPS => plain.into_tls(&uri.authority.host, tls.as_ref()).await?,
    }))
}

pub(super) async fn log_in(uri: &AMQPUri, socket: Socket, name: &str) -> lapin::Result<Connection> {
    let runtime = Runtime::new(RuntimeParts::new(
        Tokio::current(),
        Timers(Tokio::current()),
    ));
    let socket = Mutex::new(Some(socket));
    let hand_over = move |_, _| {
        future::ready(
            socket
                .lock()
                .take()
                .map(AsyncTcpStream::Plain)
                .ok_or_else(|| no_socket().into()),
        )
    };
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    Connection::connector(uri.clone(), runtime, hand_over, properties).await
}

fn no_socket() -> io::Error {
    io::ErrorKind::NotConnected.into()
}

/// lapin takes the type of its socket from its reactor. This one has tokio's timers, and opens none.
#[derive(Clone, Debug)]
struct Timers(Tokio);

impl Reactor for Timers {
    type TcpStream = Socket;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Socket, _>(no_socket())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, duration: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(duration)
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Socket>> + Send + 'static {
        future::ready(Err(no_socket()))
    }
}
