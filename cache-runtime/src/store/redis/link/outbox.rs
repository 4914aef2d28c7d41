//! The bytes that a data connection has yet to write.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

use super::request::{Request, Retry, Script, Verb, put_bulk, put_header};

/// Longer arguments are written from the request's own buffer.
const COPY_LIMIT: usize = 16 << 10;
/// How many different keys one batch shares; they are searched one by one.
const MAX_SHARED: usize = 16;

/// What the server will send for one request.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    /// Its reply.
    Own,
    /// The acknowledgement of `ASKING`, and then its reply.
    Asking,
    /// Its reply, which later requests of the batch find under this number.
    Share(usize),
    /// Nothing: an earlier request has left the reply under this number.
    Shared(usize),
}

#[derive(Default)]
pub(super) struct Outbox {
    /// Written before `tail`.
    chunks: VecDeque<Bytes>,
    tail: Vec<u8>,
    tail_written: usize,
    /// The keys of this batch's shared `GET`s.
    shared: Vec<Arc<[u8]>>,
    /// The scripts whose source this connection has sent.
    loaded: Vec<&'static Script>,
}

impl Outbox {
    pub(super) fn forget_scripts(&mut self) {
        self.loaded.clear();
    }

    pub(super) fn push(&mut self, request: &mut Request) -> Expect {
        let retry = request.retry.take();
        let mut expect = Expect::Own;
        if let Some(Retry::Ask(_)) = retry.as_deref() {
            self.put_command(&[b"ASKING"], 0);
            expect = Expect::Asking;
        }
        let count = request.arguments.count;
        match request.verb {
            Verb::Command(name) => self.put_command(&[name.as_bytes()], count),
            Verb::Script(script) => {
                let loaded = self.loaded.iter().any(|&known| std::ptr::eq(known, script));
                if loaded && retry.is_none() {
                    self.put_command(&[b"EVALSHA", script.digest().as_bytes()], count);
                } else {
                    self.put_command(&[b"EVAL", script.source.as_bytes()], count);
                    self.loaded.extend((!loaded).then_some(script));
                }
            }
            Verb::SharedGet(ref key) => {
                if retry.is_none() {
                    if let Some(number) = self.shared.iter().position(|shared| shared == key) {
                        return Expect::Shared(number);
                    }
                    if self.shared.len() < MAX_SHARED {
                        expect = Expect::Share(self.shared.len());
                        self.shared.push(key.clone());
                    }
                }
                self.put_command(&[b"GET", key], count);
            }
        }
        if request.arguments.bytes().len() > COPY_LIMIT {
            self.chunks.push_back(std::mem::take(&mut self.tail).into());
            self.chunks.push_back(request.arguments.share());
        } else {
            self.tail.extend_from_slice(request.arguments.bytes());
        }
        expect
    }

    fn put_command(&mut self, words: &[&[u8]], more: usize) {
        put_header(&mut self.tail, b'*', words.len() + more);
        for word in words {
            put_bulk(&mut self.tail, word);
        }
    }

    /// Ends the batch and writes it. Nothing may be pushed until this is ready.
    pub(super) fn poll_write(
        &mut self,
        mut stream: Pin<&mut impl AsyncWrite>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        // A caller that comes after a GET has left must not get its reply, which may be too old.
        self.shared.clear();
        let mut write = |bytes: &[u8]| match ready!(stream.as_mut().poll_write(cx, bytes)) {
            Ok(0) => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written => Poll::Ready(written),
        };
        while let Some(chunk) = self.chunks.front_mut() {
            chunk.advance(ready!(write(chunk))?);
            if chunk.is_empty() {
                self.chunks.pop_front();
            }
        }
        while self.tail_written < self.tail.len() {
            self.tail_written += ready!(write(&self.tail[self.tail_written..]))?;
        }
        self.tail.clear();
        self.tail.shrink_to(4 * COPY_LIMIT);
        self.tail_written = 0;
        stream.poll_flush(cx)
    }
}
