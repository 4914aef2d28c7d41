//! What a server's errors mean to us.

use std::{fmt, io};

use redis::ServerError;

use crate::RedisFault;

/// Why a server cannot be used. The cause holds no password and no user data.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    kind: Kind,
    pub(super) cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// Waiting may mend it.
    Unreachable,
    /// It takes a change of configuration, here or on the server.
    Refused,
    /// The server answers, but is out of memory.
    Full,
}

impl Failure {
    pub(super) fn unreachable(cause: impl fmt::Display) -> Self {
        Self { kind: Kind::Unreachable, cause: cause.to_string() }
    }

    pub(super) fn refused(cause: impl fmt::Display) -> Self {
        Self { kind: Kind::Refused, cause: cause.to_string() }
    }

    /// The server answered `step` with an error, which may quote the step's arguments.
    pub(super) fn answered(step: &str, error: &ServerError) -> Self {
        let (code, details) = (error.code(), error.details().unwrap_or_default());
        match classify(error) {
            _ if code == "NOAUTH" => Self::refused("authentication failed: a password is required"),
            RedisFault::Down => Self::unreachable(format_args!("{code} {details}")),
            RedisFault::Full => Self { kind: Kind::Full, cause: format!("{code} {details}") },
            RedisFault::Denied => {
                Self::refused(format_args!("the ACL does not allow {step}: {code} {details}"))
            }
            _ => Self::refused(format_args!("{step} failed: {code} {details}")),
        }
    }

    pub(super) fn is_unreachable(&self) -> bool {
        self.kind == Kind::Unreachable
    }

    pub(super) fn is_full(&self) -> bool {
        self.kind == Kind::Full
    }

    /// The more telling of two failures.
    pub(super) fn or_worse(self, other: Self) -> Self {
        if self.is_unreachable() { other } else { self }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // Another protocol, a bad certificate, or a socket that this user may not open.
            io::ErrorKind::InvalidData | io::ErrorKind::PermissionDenied => Self::refused(error),
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                Self::unreachable(format_args!(
                    "{error}; if that always happens, the server may want rediss:// or a client \
                     certificate"
                ))
            }
            _ => Self::unreachable(error),
        }
    }
}

pub(super) fn classify(error: &ServerError) -> RedisFault {
    let details = error.details().unwrap_or_default();
    let by_code = |code| match code {
        "OOM" => Some(RedisFault::Full),
        "READONLY" | "MISCONF" | "NOREPLICAS" => Some(RedisFault::ReadOnly),
        "NOPERM" | "NOAUTH" | "WRONGPASS" => Some(RedisFault::Denied),
        "WRONGTYPE" => Some(RedisFault::WrongType),
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "MOVED" | "ASK"
        | "UNBLOCKED" => Some(RedisFault::Down),
        _ => None,
    };
    by_code(error.code())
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
