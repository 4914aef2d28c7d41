//! Who the cache is to a server, and whom it takes the server for.

use std::path::PathBuf;
use std::sync::Arc;

use redis::StreamingCredentialsProvider;

#[derive(Clone, Default)]
pub(crate) struct Login {
    pub(crate) username: Option<String>,
    pub(crate) secret: Option<Secret>,
    /// It is a sentinel's, and its master may want none.
    pub(crate) is_guess: bool,
}

/// Where the password comes from.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Secret {
    Text(String),
    File(PathBuf),
    /// It gives the user name too.
    Provider(Supplied<dyn StreamingCredentialsProvider>),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct TlsSettings {
    pub(crate) files: TlsFiles,
    pub(crate) server_name: Option<String>,
    #[cfg(feature = "tls")]
    pub(crate) config: Option<Supplied<tokio_rustls::rustls::ClientConfig>>,
}

/// PEM files.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct TlsFiles {
    pub(crate) ca: Option<PathBuf>,
    pub(crate) cert: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
}

/// An object of the application's, which equals only itself.
pub(crate) struct Supplied<T: ?Sized>(pub(crate) Arc<T>);

impl<T: ?Sized> Clone for Supplied<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> PartialEq for Supplied<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: ?Sized> Eq for Supplied<T> {}

// The cache reads it only behind an `Arc`, and catches its panics. So a `Config` stays unwind safe.
impl<T: ?Sized> std::panic::UnwindSafe for Supplied<T> {}
impl<T: ?Sized> std::panic::RefUnwindSafe for Supplied<T> {}
