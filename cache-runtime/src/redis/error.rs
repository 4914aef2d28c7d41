//! What a server's errors mean to us.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use redis::{ErrorKind, RedisConnectionInfo, RedisError, ServerError};

use crate::config::redis_target::Location;
use crate::error::RedisFault;

pub(super) const PROVIDER_FAILED: &str = "the credentials provider failed";

/// Why a server cannot be used. The cause holds no password and no user data.
#[derive(Clone, Debug)]
pub(super) struct LinkError {
    pub(super) remedy: Remedy,
    pub(super) cause: String,
}

/// What it takes to end a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    Waiting,
    /// A change of configuration, here or on the server.
    Configuration,
    /// Other credentials. Connections that have logged in are not affected.
    Login,
    /// As `Login`, but waiting may bring them.
    Provider,
    /// The server answers, but is out of memory.
    Memory,
}

impl LinkError {
    pub(super) fn unreachable(cause: impl fmt::Display) -> Self {
        Self { remedy: Remedy::Waiting, cause: cause.to_string() }
    }

    pub(super) fn refused(cause: impl fmt::Display) -> Self {
        Self { remedy: Remedy::Configuration, cause: cause.to_string() }
    }

    pub(super) fn login(cause: impl fmt::Display) -> Self {
        Self { remedy: Remedy::Login, cause: cause.to_string() }
    }

    /// The server had answered before.
    pub(super) fn closed_on(command: &dyn fmt::Display) -> Self {
        Self::unreachable(format_args!(
            "the connection was closed on {command}; if that always happens, it is a proxy that \
             lacks this command, as twemproxy does, and the cache needs the server itself"
        ))
    }

    pub(super) fn garbled() -> Self {
        Self::refused("the reply is not in the Redis protocol")
    }

    /// The server answered `step` with an error, which may quote the step's arguments.
    pub(super) fn answered(step: &str, error: &ServerError) -> Self {
        let (code, details) = (error.code(), error.details().unwrap_or_default());
        match classify(error) {
            _ if code == "NOAUTH" => Self::login("authentication failed: a password is required"),
            RedisFault::Down => Self::unreachable(format_args!("{code} {details}")),
            RedisFault::ReadOnly => {
                Self::unreachable(format_args!("the server is read-only: {code} {details}"))
            }
            RedisFault::Full => Self { remedy: Remedy::Memory, cause: format!("{code} {details}") },
            RedisFault::Denied => {
                Self::refused(format_args!("the ACL does not allow {step}: {code} {details}"))
            }
            _ => Self::refused(format_args!(
                "the server refuses {step}, which the cache needs: {code} {details}"
            )),
        }
    }

    /// The `redis` crate could not log in. The server's own words can quote the password.
    pub(super) fn at_login(error: &RedisError, login: &RedisConnectionInfo) -> Self {
        let (code, details) =
            (error.code().unwrap_or_default(), error.detail().unwrap_or_default());
        Self::login(match (error.kind(), code) {
            (ErrorKind::Client, _) if error.to_string().starts_with(PROVIDER_FAILED) => {
                return Self {
                    remedy: Remedy::Provider,
                    cause: format!("{PROVIDER_FAILED}: {details}"),
                };
            }
            (ErrorKind::Io | ErrorKind::Parse, _) => return error.into(),
            _ if fault_of(code, details) == RedisFault::Down => {
                return Self::unreachable("the server takes no more clients now");
            }
            (_, "WRONGPASS") => {
                "authentication failed: wrong password or user name, or a disabled user"
            }
            (_, "NOAUTH") => "authentication failed: a password is required",
            (ErrorKind::AuthenticationFailed, _) => {
                "authentication failed: the server takes no password"
            }
            _ if login.protocol().supports_resp3() => {
                return Self::refused(
                    "the server refuses `HELLO 3`; it must be Redis 6.2 or later, or Valkey",
                );
            }
            _ => return Self::refused(format_args!("selecting the database failed: {details}")),
        })
    }

    pub(super) fn is_of_login(&self) -> bool {
        matches!(self.remedy, Remedy::Login | Remedy::Provider)
    }

    /// For a server that the configuration does not name.
    pub(super) fn of_master(self, at: &Location) -> Self {
        Self { cause: format!("the master at {at}: {}", self.cause), ..self }
    }

    /// The more telling of two failures.
    pub(super) fn or_worse(self, other: Self) -> Self {
        if self.remedy == Remedy::Waiting { other } else { self }
    }

    fn of_socket(kind: io::ErrorKind, error: &dyn fmt::Display) -> Self {
        use io::ErrorKind::{
            BrokenPipe, ConnectionReset, InvalidData, PermissionDenied, UnexpectedEof,
        };
        match kind {
            // A bad certificate, or a socket that this user may not open.
            InvalidData | PermissionDenied => Self::refused(error),
            UnexpectedEof | ConnectionReset | BrokenPipe => Self::unreachable(format_args!(
                "the connection was closed ({error}); if that always happens, the server may want \
                 rediss:// or a client certificate"
            )),
            _ => Self::unreachable(error),
        }
    }
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        Self::of_socket(error.kind(), &error)
    }
}

impl From<&RedisError> for LinkError {
    fn from(error: &RedisError) -> Self {
        let source =
            error.source().and_then(|it| it.downcast_ref::<Arc<dyn Error + Send + Sync>>());
        match source.and_then(|source| source.downcast_ref::<io::Error>()) {
            Some(source) => Self::of_socket(source.kind(), source),
            // The parser's message would quote what it has read.
            None if error.kind() == ErrorKind::Parse => Self::garbled(),
            None => Self::of_socket(io::ErrorKind::BrokenPipe, &error.category()),
        }
    }
}

pub(super) fn classify(error: &ServerError) -> RedisFault {
    fault_of(error.code(), error.details().unwrap_or_default())
}

fn fault_of(code: &str, details: &str) -> RedisFault {
    let by_code = |code| match code {
        "OOM" => Some(RedisFault::Full),
        "READONLY" | "MISCONF" | "NOREPLICAS" => Some(RedisFault::ReadOnly),
        "NOPERM" | "NOAUTH" | "WRONGPASS" => Some(RedisFault::Denied),
        "WRONGTYPE" => Some(RedisFault::WrongType),
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "MOVED" | "ASK"
        | "UNBLOCKED" => Some(RedisFault::Down),
        _ => None,
    };
    by_code(code)
        // Redis 6.2 wraps an error from inside a script in a plain ERR.
        .or_else(|| details.split([' ', '-']).find_map(by_code))
        .unwrap_or_else(|| {
            if details.contains("The user executing the script") || details.contains("ACL failure")
            {
                RedisFault::Denied
            } else if details.starts_with("max number of clients") {
                RedisFault::Down
            } else {
                RedisFault::Unexpected
            }
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_classified_bare_or_wrapped() {
        let wrapped = "ERR Error running script (call to f_0): @user_script:1: @user_script: 1:";
        for (line, fault) in [
            ("OOM command not allowed".into(), RedisFault::Full),
            (format!("{wrapped} -OOM command not allowed"), RedisFault::Full),
            (format!("{wrapped} -READONLY You can't write"), RedisFault::ReadOnly),
            (format!("{wrapped} WRONGTYPE Operation against a key"), RedisFault::WrongType),
            (format!("{wrapped} The user executing the script can't run"), RedisFault::Denied),
            ("ERR ACL failure in script: no permissions".into(), RedisFault::Denied),
            ("LOADING Redis is loading the dataset".into(), RedisFault::Down),
            (format!("{wrapped} attempt to compare nil"), RedisFault::Unexpected),
        ] {
            let reply = redis::parse_redis_value(format!("-{line}\r\n").as_bytes());
            let Ok(redis::Value::ServerError(error)) = reply else { panic!("{line}") };
            assert_eq!(classify(&error), fault, "{line}");
        }
    }
}
