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
    AsyncConnectionConfig, Cmd, FromRedisValue, ProtocolVersion, PushInfo, PushKind,
    RedisConnectionInfo, Value,
};
use tokio::net::TcpStream;

use super::error::LinkError;
use super::meter::{ByteCount, Socket, metered};
use crate::config::target::{Endpoint, Location};

/// Opens the connections of one deployment.
pub(super) struct Dialer {
    /// The time for a new connection, which takes several round trips.
    pub(super) limit: Duration,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<super::tls::Tls>,
}

/// A connection of the `redis` crate. It never reconnects, and so fails at once when it is lost.
pub(super) struct Connection {
    pub(super) commands: MultiplexedConnection,
    /// Moves the bytes while it is polled, and ends with the connection.
    pub(super) driver: BoxFuture<'static, ()>,
    pub(super) received: ByteCount,
}

impl Dialer {
    /// Connects and logs in. The caller bounds the time.
    pub(super) async fn dial(&self, endpoint: &Endpoint) -> Result<Connection, LinkError> {
        let login = RedisConnectionInfo::default().set_db(endpoint.database);
        self.open(endpoint, login, AsyncConnectionConfig::new()).await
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
        let login = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3);
        let mut connection = self.open(endpoint, login, config).await?;
        for channel in channels.iter().map(AsRef::as_ref) {
            let step = format!("subscribing to the channel `{channel}`");
            connection.ask::<Value>(&step, redis::cmd("SUBSCRIBE").arg(channel)).await?;
        }
        Ok(connection)
    }

    async fn open(
        &self,
        endpoint: &Endpoint,
        mut login: RedisConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> Result<Connection, LinkError> {
        if let Some(username) = &endpoint.username {
            login = login.set_username(username);
        }
        if let Some(password) = &endpoint.password {
            login = login.set_password(password);
        }
        // The ACL need not allow `CLIENT SETINFO`.
        let login = login.set_skip_set_lib_name();
        let received = ByteCount::default();
        let socket = metered(self.socket(&endpoint.location).await?, received.clone());
        let config = config.set_response_timeout(None).set_pipeline_buffer_size(1024);
        let opened = MultiplexedConnection::new_with_config(&login, socket, config).await;
        let (commands, driver) = opened.map_err(|error| {
            let broke_off = error.is_io_error() && received.get() > 0;
            if broke_off { LinkError::garbled() } else { LinkError::at_login(&error, &login) }
        })?;
        Ok(Connection { commands, driver: Box::pin(driver), received })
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
        let mut commands = self.commands.clone();
        let mut reply = std::pin::pin!(commands.send_packed_command(command));
        let reply = tokio::select! {
            biased;
            reply = &mut reply => reply,
            // The reply then says why.
            () = self.closed() => reply.await,
        };
        reply.map_err(|error| LinkError::from(&error))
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

    /// Keeps the connection going until it is lost.
    pub(super) async fn closed(&mut self) {
        (&mut self.driver).await;
        self.driver = Box::pin(std::future::ready(()));
    }
}
