//! Counts and paces the bytes that arrive on a socket.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};

/// The `redis` crate reads 8 KiB at a time, which would be a system call for every few replies.
const READ_AT_ONCE: usize = 128 << 10;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Socket for S {}

#[derive(Clone, Default)]
pub(super) struct ByteCount(Arc<AtomicUsize>);

impl ByteCount {
    pub(super) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

pub(super) fn metered(socket: Pin<Box<dyn Socket>>, received: ByteCount) -> impl Socket + Unpin {
    BufReader::with_capacity(READ_AT_ONCE, Meter { socket, received, since_pause: 0 })
}

struct Meter {
    socket: Pin<Box<dyn Socket>>,
    received: ByteCount,
    since_pause: usize,
}

impl AsyncRead for Meter {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (since_pause, before) = (std::mem::take(&mut self.since_pause), buffer.filled().len());
        if since_pause >= READ_AT_ONCE {
            // Or the crate would unpack megabytes of replies before any is handed out and freed.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(self.socket.as_mut().poll_read(context, buffer))?;
        let count = buffer.filled().len() - before;
        self.received.0.fetch_add(count, Relaxed);
        self.since_pause = since_pause + count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Meter {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_shutdown(context)
    }
}
