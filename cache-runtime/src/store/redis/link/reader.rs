//! Cuts a byte stream into RESP2 replies.
//!
//! The `redis` crate's connections copy a large value twice, allocate for each parser state, and
//! cannot tell a slow reply from none. This reads a large value straight into its own `Vec`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use redis::Value;
use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

use super::request::CRLF;

const BUFFER: usize = 64 << 10;
/// A string with more than this still to come bypasses the buffer.
const DIRECT: usize = 16 << 10;
/// Redis's own limit.
const MAX_STRING: usize = 512 << 20;
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub(super) struct Reader {
    buffer: BytesMut,
    /// The large string being read, and its length with the line's end.
    large: Option<(Vec<u8>, usize)>,
    /// The unfinished arrays, outermost first, each with its length.
    arrays: Vec<(Vec<Value>, usize)>,
}

impl Reader {
    /// Reads once, and says how many bytes came.
    pub(super) fn poll_fill(
        &mut self,
        stream: Pin<&mut impl AsyncRead>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let read = if let Some((bytes, length)) = &mut self.large {
            let missing = *length - bytes.len();
            poll_read_buf(stream, cx, &mut bytes.limit(missing))
        } else {
            self.buffer.reserve(BUFFER.saturating_sub(self.buffer.len()).max(DIRECT));
            poll_read_buf(stream, cx, &mut self.buffer)
        };
        Poll::Ready(match ready!(read)? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            count => Ok(count),
        })
    }

    /// The next whole reply among the bytes read so far.
    pub(super) fn take(&mut self) -> io::Result<Option<Value>> {
        'items: while let Some(mut value) = self.take_item()? {
            while let Some((mut items, length)) = self.arrays.pop() {
                items.push(value);
                if items.len() < length {
                    self.arrays.push((items, length));
                    continue 'items;
                }
                value = Value::Array(items);
            }
            return Ok(Some(value));
        }
        Ok(None)
    }

    /// The next value that has no parts, opening any arrays on the way to it.
    fn take_item(&mut self) -> io::Result<Option<Value>> {
        if self.large.is_some() {
            let whole = self.large.take_if(|(bytes, length)| bytes.len() == *length);
            return Ok(whole.map(|(mut bytes, length)| {
                bytes.truncate(length - CRLF.len());
                Value::BulkString(bytes)
            }));
        }
        loop {
            if self.buffer.first().is_some_and(|marker| !b"$*:+-".contains(marker)) {
                return Err(garbled());
            }
            let Some(end) = self.buffer.windows(CRLF.len()).position(|pair| pair == CRLF) else {
                return if self.buffer.len() < BUFFER { Ok(None) } else { Err(garbled()) };
            };
            let (line, rest) = self.buffer.split_at(end + CRLF.len());
            let (value, used) = match (line[0], &line[1..end]) {
                (b'$' | b'*', b"-1") => (Value::Nil, line.len()),
                (b'*', b"0") => (Value::Array(Vec::new()), line.len()),
                (b'+', b"OK") => (Value::Okay, line.len()),
                (b':', digits) => (Value::Int(number(digits)?), line.len()),
                (b'*', digits) => {
                    let length: usize = number(digits)?;
                    if self.arrays.len() == MAX_DEPTH {
                        return Err(garbled());
                    }
                    self.arrays.push((Vec::with_capacity(length.min(64)), length));
                    self.buffer.advance(line.len());
                    continue;
                }
                (b'$', digits) => {
                    let length: usize = number(digits)?;
                    if length > MAX_STRING {
                        return Err(garbled());
                    }
                    let whole = length + CRLF.len();
                    if rest.len() < whole {
                        if whole - rest.len() > DIRECT {
                            let mut bytes = Vec::with_capacity(whole);
                            bytes.extend_from_slice(rest);
                            self.large = Some((bytes, whole));
                            self.buffer.clear();
                        }
                        return Ok(None);
                    }
                    (Value::BulkString(rest[..length].to_vec()), line.len() + whole)
                }
                _ => {
                    let text = String::from_utf8_lossy(line);
                    (redis::parse_redis_value(text.as_bytes()).map_err(|_| garbled())?, line.len())
                }
            };
            self.buffer.advance(used);
            return Ok(Some(value));
        }
    }
}

fn number<N: std::str::FromStr>(digits: &[u8]) -> io::Result<N> {
    str::from_utf8(digits).ok().and_then(|text| text.parse().ok()).ok_or_else(garbled)
}

pub(super) fn garbled() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the reply is not in the Redis protocol")
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::request::{put_bulk, put_header};
    use super::*;

    fn read_all(bytes: &[u8], piece: usize) -> io::Result<Vec<Value>> {
        let (mut reader, mut values) = (Reader::default(), Vec::new());
        let mut cx = Context::from_waker(Waker::noop());
        for mut piece in bytes.chunks(piece) {
            while !piece.is_empty() {
                assert!(reader.poll_fill(Pin::new(&mut piece), &mut cx)?.is_ready());
                while let Some(value) = reader.take()? {
                    values.push(value);
                }
            }
        }
        Ok(values)
    }

    fn encoded_reply() -> impl Strategy<Value = Vec<u8>> {
        let bulk = |length: usize| {
            let mut out = Vec::new();
            put_bulk(&mut out, &b"\r\n$1".repeat(length)[..length]);
            out
        };
        let lines = &["$-1", "*-1", "+OK", "+PONG", "-ERR no", "-MOVED 1 a:2"][..];
        let leaf = prop_oneof![
            (0..40usize).prop_map(bulk),
            (0..3 * BUFFER).prop_map(bulk),
            any::<i64>().prop_map(|int| format!(":{int}\r\n").into_bytes()),
            prop::sample::select(lines).prop_map(|line| format!("{line}\r\n").into_bytes()),
        ];
        leaf.prop_recursive(3, 12, 4, |inner| {
            prop::collection::vec(inner, 0..4).prop_map(|items| {
                let mut out = Vec::new();
                put_header(&mut out, b'*', items.len());
                [out, items.concat()].concat()
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_the_redis_crate_however_the_bytes_arrive(
            replies in prop::collection::vec(encoded_reply(), 1..4),
            piece in prop_oneof![1..20usize, 1..2 * BUFFER],
        ) {
            let bytes = replies.concat();
            let expected: Vec<_> =
                replies.iter().map(|reply| redis::parse_redis_value(reply).unwrap()).collect();
            prop_assert!(read_all(&bytes, piece.max(bytes.len() / 2000)).unwrap() == expected);
        }

        #[test]
        fn noise_reads_the_same_in_any_pieces(
            noise in prop::collection::vec(prop::sample::select(&b"$*:+-0129\r\n\r\n\xff"[..]), 0..24),
        ) {
            prop_assert_eq!(read_all(&noise, 1).ok(), read_all(&noise, 100).ok());
        }
    }

    #[test]
    fn refuses_what_redis_never_sends() {
        let endless = [vec![b'+'], vec![b'x'; BUFFER]].concat();
        for bytes in [&b"HTTP/1.1 400"[..], b"$99999999999\r\n", &b"*1\r\n".repeat(9), &endless] {
            assert!(read_all(bytes, 4096).is_err());
        }
    }
}
