//! Opens sockets, and hands them to the `redis` crate.
//!
//! The socket is ours only so that the bytes that arrive can be counted: that tells a slow reply
//! from none. The crate takes such a stream only with TLS already in place.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{
    Arg, AsyncConnectionConfig, Cmd, FromRedisValue, ProtocolVersion, PushInfo, PushKind,
    RedisConnectionInfo, Value,
};
use tokio::net::TcpStream;

use super::error::{LinkError, Remedy};
use super::login::{self, Opening};
use super::meter::{ByteCount, Socket, metered};
use crate::config::redis_target::{Endpoint, Location, TlsSettings, Transport};

/// Opens the connections of one deployment.
pub(super) struct Dialer {
    /// The time for a new connection, which takes several round trips.
    pub(super) limit: Duration,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

/// A connection of the `redis` crate. It never reconnects, and so fails at once when it is lost.
pub(super) struct Connection {
    pub(super) commands: MultiplexedConnection,
    /// Moves the bytes while it is polled, and ends with the connection.
    pub(super) driver: BoxFuture<'static, ()>,
    pub(super) received: ByteCount,
    /// Whether another task drives it.
    pub(super) is_lent: bool,
}

pub(super) type Lender = Box<dyn Fn() -> Connection + Send>;

impl Dialer {
    #[cfg_attr(not(feature = "tls"), expect(unused_variables, clippy::unnecessary_wraps))]
    pub(super) fn new(
        tls: &TlsSettings,
        transport: Transport,
        timeout: Duration,
    ) -> Result<Self, String> {
        Ok(Self {
            limit: timeout.max(Duration::from_secs(1)),
            #[cfg(feature = "tls")]
            tls: (transport == Transport::Tls).then(|| super::tls::Tls::new(tls)).transpose()?,
        })
    }

    /// Connects and logs in. The caller bounds the time.
    pub(super) async fn dial(&self, endpoint: &Endpoint) -> Result<Connection, LinkError> {
        let info = RedisConnectionInfo::default().set_db(endpoint.database);
        self.open(endpoint, (info, AsyncConnectionConfig::new())).await
    }

    /// Connects and subscribes. `on_message` runs in the driver, so a message is handled before
    /// any reply that followed it.
    pub(super) async fn subscribe(
        &self,
        endpoint: &Endpoint,
        channels: &[impl AsRef<str>],
        on_message: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Result<Connection, LinkError> {
        let config = AsyncConnectionConfig::new().set_push_sender(move |push: PushInfo| {
            if let (PushKind::Message, [_, Value::BulkString(message)]) = (push.kind, &*push.data) {
                on_message(message);
            }
            Ok::<(), ()>(())
        });
        let info = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3);
        let mut connection = self.open(endpoint, (info, config)).await?;
        for channel in channels.iter().map(AsRef::as_ref) {
            let step = format!("subscribing to the channel `{channel}`");
            connection.ask::<Value>(&step, redis::cmd("SUBSCRIBE").arg(channel)).await?;
        }
        Ok(connection)
    }

    /// Boxed, or each caller would compile its own copy.
    fn open<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        opening: Opening,
    ) -> BoxFuture<'a, Result<Connection, LinkError>> {
        Box::pin(async move {
            let with_login = login::add(&endpoint.login, opening.clone(), self.limit / 2).await?;
            match self.open_at(&endpoint.location, with_login).await {
                Err(failure) if failure.remedy == Remedy::Login && endpoint.login.is_guess => {
                    let mut connection = self.open_at(&endpoint.location, opening).await?;
                    connection.ping().await.or(Err(failure))?;
                    Ok(connection)
                }
                opened => opened,
            }
        })
    }

    async fn open_at(
        &self,
        at: &Location,
        (info, config): Opening,
    ) -> Result<Connection, LinkError> {
        // The ACL need not allow `CLIENT SETINFO`.
        let info = info.set_skip_set_lib_name();
        let received = ByteCount::default();
        let socket = metered(self.socket(at).await?, received.clone());
        let config = config.set_response_timeout(None).set_pipeline_buffer_size(1024);
        let opened = MultiplexedConnection::new_with_config(&info, socket, config).await;
        let (commands, driver) = opened.map_err(|error| {
            let broke_off = error.is_io_error() && received.get() > 0;
            if broke_off { LinkError::garbled() } else { LinkError::at_login(&error, &info) }
        })?;
        Ok(Connection { commands, driver: Box::pin(driver), received, is_lent: false })
    }

    async fn socket(&self, location: &Location) -> io::Result<Pin<Box<dyn Socket>>> {
        match location {
            Location::Tcp { host, port } => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::pin(tls.secure(host, socket).await?));
                }
                Ok(Box::pin(socket))
            }
            #[cfg(unix)]
            Location::Unix(path) => Ok(Box::pin(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Location::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

impl Connection {
    /// Sends one command and waits for its reply, which may be the server's error.
    pub(super) async fn call(&mut self, command: &Cmd) -> Result<Value, LinkError> {
        let (mut commands, has_answered) = (self.commands.clone(), self.received.get() > 0);
        let mut reply = std::pin::pin!(commands.send_packed_command(command));
        let reply = tokio::select! {
            biased;
            reply = &mut reply => reply,
            // The reply then says why.
            () = self.closed() => reply.await,
        };
        reply.map_err(|error| match command.args_iter().next() {
            Some(Arg::Simple(name)) if error.is_io_error() && has_answered => {
                LinkError::closed_on(&name.escape_ascii())
            }
            _ => LinkError::from(&error),
        })
    }

    /// As [`Self::call`], but the server's error is a failure of `step`.
    pub(super) async fn ask<T: FromRedisValue>(
        &mut self,
        step: &str,
        command: &Cmd,
    ) -> Result<T, LinkError> {
        match self.call(command).await? {
            Value::ServerError(error) => Err(LinkError::answered(step, &error)),
            value => redis::from_redis_value(value).map_err(|_| LinkError::garbled()),
        }
    }

    pub(super) async fn ping(&mut self) -> Result<(), LinkError> {
        self.ask("PING", &redis::cmd("PING")).await
    }

    /// Makes handles on this connection, which work for as long as it is kept going.
    pub(super) fn lender(&self) -> Lender {
        let (commands, received) = (self.commands.clone(), self.received.clone());
        Box::new(move || Self {
            commands: commands.clone(),
            driver: Box::pin(std::future::pending()),
            received: received.clone(),
            is_lent: true,
        })
    }

    /// Keeps the connection going until it is lost.
    pub(super) async fn closed(&mut self) {
        (&mut self.driver).await;
        self.driver = Box::pin(std::future::ready(()));
    }
}
