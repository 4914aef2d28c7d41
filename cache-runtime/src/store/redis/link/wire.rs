//! One socket to one server, and plain question-and-answer over it.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, Value};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::failure::{Failure, classify};
use super::reader::{Reader, garbled};
use crate::RedisFault;
use crate::config::target::{Address, Endpoint};

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Opens sockets.
pub(super) struct Dialer {
    /// The time for a new connection, which takes several round trips.
    pub(super) limit: Duration,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<super::tls::Tls>,
}

impl Dialer {
    /// Connects and logs in. The caller bounds the time.
    pub(super) async fn dial(&self, endpoint: &Endpoint) -> Result<Wire, Failure> {
        let stream = self.open(&endpoint.address).await?;
        let mut wire = Wire { stream, reader: Reader::default() };
        if let Some(password) = &endpoint.password {
            let auth = redis::cmd("AUTH").arg(&endpoint.username).arg(password).take();
            if let Value::ServerError(error) = wire.call(&auth).await? {
                // The server's own words can quote the password.
                return Err(match error.code() {
                    "WRONGPASS" => Failure::refused(
                        "authentication failed: wrong password or user name, or a disabled user",
                    ),
                    _ if classify(&error) == RedisFault::Down => {
                        Failure::unreachable("the server takes no more clients now")
                    }
                    _ => Failure::refused("authentication failed: the server takes no password"),
                });
            }
        }
        if endpoint.database != 0 {
            let select = redis::cmd("SELECT").arg(endpoint.database).take();
            wire.ask::<()>("selecting the database", &select).await?;
        }
        Ok(wire)
    }

    async fn open(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        match address {
            Address::Tcp { host, port } => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.secure(host, socket).await?));
                }
                Ok(Box::new(socket))
            }
            #[cfg(unix)]
            Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

pub(super) struct Wire {
    pub(super) stream: Box<dyn Stream>,
    pub(super) reader: Reader,
}

impl Wire {
    pub(super) async fn write(&mut self, command: &Cmd) -> io::Result<()> {
        self.stream.write_all(&command.get_packed_command()).await?;
        self.stream.flush().await
    }

    /// Waits for more bytes. Safe to cancel.
    pub(super) async fn fill(&mut self) -> Result<(), Failure> {
        poll_fn(|cx| self.reader.poll_fill(Pin::new(&mut self.stream), cx)).await?;
        Ok(())
    }

    /// Waits for the next reply. Safe to cancel.
    pub(super) async fn read(&mut self) -> Result<Value, Failure> {
        loop {
            if let Some(value) = self.reader.take()? {
                return Ok(value);
            }
            self.fill().await?;
        }
    }

    pub(super) async fn call(&mut self, command: &Cmd) -> Result<Value, Failure> {
        self.write(command).await?;
        self.read().await
    }

    /// Like [`Self::call`], but an error reply is a failure of `step`.
    pub(super) async fn ask<T: FromRedisValue>(
        &mut self,
        step: &str,
        command: &Cmd,
    ) -> Result<T, Failure> {
        match self.call(command).await? {
            Value::ServerError(error) => Err(Failure::answered(step, &error)),
            value => Ok(redis::from_redis_value(value).map_err(|_| garbled())?),
        }
    }
}
