//! What the runtime's own calls fail with. No error holds a password, a key or a value.

/// Why a call on the runtime or on an entry failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is unknown or impossible.
    #[error("invalid cache setting `{setting}`: {problem}")]
    Config {
        /// The setting's path, as a configuration file writes it.
        setting: String,
        /// What is wrong, and the remedy.
        problem: String,
    },
    /// Redis could not be used at start-up.
    #[error("cannot use Redis at {address}: {cause}")]
    Connect {
        /// The server's address, without credentials.
        address: String,
        /// What the network or the server said.
        cause: String,
    },
    /// Redis did not take a write. An invalidation holds in this process and is sent again.
    #[error(transparent)]
    Redis(#[from] RedisFault),
    /// The process already has its runtime.
    #[error("`init` has already been called in this process")]
    AlreadyInitialized,
    /// No cached function has this name.
    #[error("no cached function is named `{name}`{}", suggestion(nearest.as_deref()))]
    UnknownFunction {
        /// The name that was asked for.
        name: String,
        /// The most similar name that exists.
        nearest: Option<String>,
    },
    /// Several cached functions answer to this name.
    #[error("`{name}` names more than one cached function: {}", matches.join(", "))]
    AmbiguousFunction {
        /// The name that they share.
        name: String,
        /// Their paths.
        matches: Vec<String>,
    },
    /// A key has the wrong number of parts for its function.
    #[error("the key of `{function}` is a tuple of {expected} part(s), but {given} were given")]
    KeyParts {
        /// The function's name.
        function: String,
        /// How many parts its key has.
        expected: usize,
        /// How many were passed.
        given: usize,
    },
    /// A part of a key is something that the function's key never has in that place.
    #[error("part {position} of the key of `{function}` must be {expected}")]
    KeyPart {
        /// The function's name.
        function: String,
        /// The part's place, counted from 1.
        position: usize,
        /// What the function's key has there.
        expected: String,
    },
    /// A function's Bloom filter cannot be built or used.
    #[error("cannot use the filter of `{function}`: {problem}")]
    Filter {
        /// The function's name.
        function: String,
        /// What is wrong, and the remedy.
        problem: &'static str,
    },
    /// The `Serialize` implementation of a key or a tag failed.
    #[error("a key or tag could not be serialized")]
    UnserializableKey,
}

fn suggestion(nearest: Option<&str>) -> String {
    nearest.map_or_else(String::new, |name| format!("; did you mean `{name}`?"))
}

/// Why Redis did not carry out a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
// As one byte it would have each `Result` around it copied in unaligned pieces, which stalls.
#[repr(align(8))]
pub enum RedisFault {
    /// There is no working connection.
    #[error("Redis is unreachable")]
    Down,
    /// No reply came within `redis_timeout`.
    #[error("Redis did not answer in time")]
    Timeout,
    /// The server has reached `maxmemory`.
    #[error("Redis is out of memory")]
    Full,
    /// The server is a replica, or refuses writes.
    #[error("Redis is read-only")]
    ReadOnly,
    /// The ACL user lacks a permission.
    #[error("Redis denied a command, key or channel to this user")]
    Denied,
    /// One of the cache's keys holds another type of value.
    #[error("a Redis key holds the wrong type")]
    WrongType,
    /// An earlier invalidation has yet to reach Redis, or may have yet to reach this process.
    #[error("an earlier invalidation is still on its way")]
    Behind,
    /// Any other error, or a reply of the wrong form.
    #[error("Redis gave an unexpected reply")]
    Unexpected,
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(name, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
