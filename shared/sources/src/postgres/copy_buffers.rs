//! Takes the rows of a `COPY` from the connection in large buffers.
//!
//! The driver reads 8 kB at a time, and hands on each row as a message of its own. So this sits between it and the socket or
//! TLS. It keeps back each unbroken series of `CopyData` messages, and gives the driver one empty message in its place.
//! The driver thus still puts rows, errors and the end of the result in their order, and holds back a server that is ahead.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_postgres::Socket;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::pool::lock;

const BUFFER_BYTES: usize = 256 << 10;
const SMALLEST_READ: usize = 16 << 10;
/// A message has a tag, and then a length that counts itself.
const HEADER_BYTES: usize = 5;
const COPY_DATA: u8 = b'd';
const EMPTY_COPY_DATA: &[u8] = &[COPY_DATA, 0, 0, 0, 4];

/// What one connection has kept back: a buffer for each empty message that the driver has yet to hand on.
#[derive(Clone, Default)]
pub struct CopyBuffers(Arc<Mutex<VecDeque<Bytes>>>);

impl CopyBuffers {
    pub fn pop(&self) -> Option<Bytes> {
        lock(&self.0).pop_front()
    }
}

/// The body of the first message in a buffer, and all that follows it. None unless that message is whole.
#[inline]
pub fn split_message(buffer: &[u8]) -> Option<(&[u8], &[u8])> {
    let (message, rest) = buffer.split_at_checked(message_bytes(buffer)?)?;
    Some((&message[HEADER_BYTES..], rest))
}

/// A length that is too small is left for the driver to refuse.
#[inline]
fn message_bytes(buffer: &[u8]) -> Option<usize> {
    let [_tag, length @ ..] = *buffer.first_chunk::<HEADER_BYTES>()?;
    Some((1 + u32::from_be_bytes(length) as usize).max(HEADER_BYTES))
}

/// Stands where the driver expects TLS, which is the only place where it lets a stream be wrapped.
pub struct Layer {
    /// With none, the bytes go to the socket as they are.
    pub tls: Option<MakeRustlsConnect>,
    pub buffers: CopyBuffers,
}

pub struct Handshake {
    tls: Option<MakeRustlsConnect>,
    buffers: CopyBuffers,
    host: String,
}

impl MakeTlsConnect<Socket> for Layer {
    type Stream = Buffered;
    type TlsConnect = Handshake;
    type Error = Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Handshake, Infallible> {
        Ok(Handshake { tls: self.tls.clone(), buffers: self.buffers.clone(), host: host.to_owned() })
    }
}

impl TlsConnect<Socket> for Handshake {
    type Stream = Buffered;
    type Error = Box<dyn std::error::Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Buffered, Self::Error>>;

    fn connect(self, socket: Socket) -> Self::Future {
        async move {
            let transport: Box<dyn Transport> = match self.tls {
                Some(mut tls) => {
                    let handshake = MakeTlsConnect::<Socket>::make_tls_connect(&mut tls, &self.host)?;
                    Box::new(Encrypted(handshake.connect(socket).await?))
                }
                None => Box::new(socket),
            };
            Ok(Buffered::new(transport, self.buffers))
        }
        .boxed()
    }
}

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

trait Transport: Send {
    fn stream(&mut self) -> &mut dyn Duplex;

    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl Transport for Socket {
    fn stream(&mut self) -> &mut dyn Duplex {
        self
    }
}

struct Encrypted<T>(T);

impl<T: TlsStream + Unpin + Send> Transport for Encrypted<T> {
    fn stream(&mut self) -> &mut dyn Duplex {
        &mut self.0
    }

    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

pub struct Buffered {
    transport: Box<dyn Transport>,
    /// It starts where a message does.
    received: BytesMut,
    for_driver: Bytes,
    buffers: CopyBuffers,
}

impl Buffered {
    fn new(transport: Box<dyn Transport>, buffers: CopyBuffers) -> Self {
        Self { transport, received: BytesMut::new(), for_driver: Bytes::new(), buffers }
    }

    /// What the driver gets for the whole messages at the start that are all `CopyData`, or all not.
    fn take_messages(&mut self) -> Bytes {
        let has_rows = self.received.first() == Some(&COPY_DATA);
        let mut rest = &self.received[..];
        while let Some((_, after)) = split_message(rest).filter(|_| (rest[0] == COPY_DATA) == has_rows) {
            rest = after;
        }
        let length = self.received.len() - rest.len();
        if length == 0 {
            // Even an empty share of the buffer would have it copied at each read of a large message, and not doubled.
            return Bytes::new();
        }
        let messages = self.received.split_to(length).freeze();
        if !has_rows {
            return messages;
        }
        lock(&self.buffers.0).push_back(messages);
        Bytes::from_static(EMPTY_COPY_DATA)
    }

    /// Returns how many bytes came, which is none once the server has closed the connection.
    fn poll_receive(&mut self, context: &mut Context) -> Poll<io::Result<usize>> {
        if self.received.capacity() - self.received.len() < SMALLEST_READ {
            self.received.reserve(BUFFER_BYTES);
        }
        pin!(self.transport.stream().read_buf(&mut self.received)).poll(context)
    }
}

impl AsyncRead for Buffered {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        while self.for_driver.is_empty() {
            self.for_driver = self.take_messages();
            if self.for_driver.is_empty() && ready!(self.poll_receive(context))? == 0 {
                break;
            }
        }
        let length = self.for_driver.len().min(out.remaining());
        out.put_slice(&self.for_driver.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Buffered {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self.transport.stream()).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.transport.stream()).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.transport.stream()).poll_shutdown(context)
    }
}

impl TlsStream for Buffered {
    fn channel_binding(&self) -> ChannelBinding {
        self.transport.channel_binding()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use futures::FutureExt;
    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};

    use super::*;

    impl Transport for DuplexStream {
        fn stream(&mut self) -> &mut dyn Duplex {
            self
        }
    }

    #[tokio::test]
    async fn the_buffer_grows_only_a_few_times_for_a_large_message() {
        let length = BUFFER_BYTES * 64;
        let (mut server, client) = duplex(length);
        server.write_all(&[COPY_DATA]).await.unwrap();
        server.write_u32(length as u32 + 4).await.unwrap();
        let mut buffered = Buffered::new(Box::new(client), CopyBuffers::default());
        let mut capacities = BTreeSet::new();
        for _ in 0..63 {
            server.write_all(&vec![0; BUFFER_BYTES]).await.unwrap();
            assert!(tokio::task::unconstrained(buffered.read_u8()).now_or_never().is_none());
            capacities.insert(buffered.received.capacity());
        }
        assert!(buffered.received.len() > length / 2 && capacities.len() < 10, "{capacities:?}");
    }

    #[tokio::test]
    async fn each_empty_message_stands_for_its_rows_however_the_bytes_arrive() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut sent = Vec::new();
            for _ in 0..50 {
                let length = if random.u8(..50) == 0 { BUFFER_BYTES * 2 } else { random.usize(..40) };
                sent.push(if random.u8(..4) == 0 { b'N' } else { COPY_DATA });
                sent.extend((length as u32 + 4).to_be_bytes());
                sent.extend(std::iter::repeat_n(random.choice([COPY_DATA, 0]).unwrap(), length));
            }
            let (mut server, client) = duplex(1 << random.u32(6..20));
            let buffers = CopyBuffers::default();
            let mut buffered = Buffered::new(Box::new(client), buffers.clone());
            let mut seen = Vec::new();
            let sending = async { server.write_all(&sent).await.map(|()| drop(server)) };
            tokio::try_join!(sending, buffered.read_to_end(&mut seen)).unwrap();

            let mut restored = Vec::new();
            let mut rest = &seen[..];
            while let Some((_, after)) = split_message(rest) {
                match &rest[..rest.len() - after.len()] {
                    EMPTY_COPY_DATA => restored.extend(buffers.pop().unwrap()),
                    other => restored.extend(Some(other).filter(|it| it[0] != COPY_DATA).unwrap()),
                }
                rest = after;
            }
            assert!(restored == sent && buffers.pop().is_none(), "seed {seed}");
        }
    }
}
