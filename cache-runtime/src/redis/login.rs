//! Hands a connection's login to the `redis` crate.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use redis::{
    AsyncConnectionConfig, BasicAuth, ErrorKind, RedisConnectionInfo, RedisError, RedisResult,
    StreamingCredentialsProvider,
};

use super::error::{LinkError, PROVIDER_FAILED};
use crate::config::target::{Login, Secret};

/// What the crate opens a connection with.
pub(super) type Opening = (RedisConnectionInfo, AsyncConnectionConfig);

pub(super) async fn add(login: &Login, (mut info, config): Opening) -> Result<Opening, LinkError> {
    if let Some(username) = &login.username {
        info = info.set_username(username);
    }
    Ok(match &login.secret {
        None => (info, config),
        Some(Secret::Text(password)) => (info.set_password(password), config),
        Some(Secret::File(path)) => (info.set_password(read_password(path).await?), config),
        Some(Secret::Provider(provider)) => {
            (info, config.set_credentials_provider(Guarded(provider.0.clone())))
        }
    })
}

async fn read_password(path: &Path) -> Result<String, LinkError> {
    let failure = |why: &dyn std::fmt::Display| {
        LinkError::login(format_args!("`password_file` {}: {why}", path.display()))
    };
    let text = tokio::fs::read_to_string(path).await.map_err(|error| failure(&error))?;
    match text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']) {
        "" => Err(failure(&"it is empty")),
        lines if lines.contains(['\r', '\n']) => Err(failure(&"it has more than one line")),
        password => Ok(password.into()),
    }
}

/// Tells the application's failures from the server's, and keeps its panics from our tasks.
struct Guarded(Arc<dyn StreamingCredentialsProvider>);

impl StreamingCredentialsProvider for Guarded {
    fn subscribe(&self) -> BoxStream<'static, RedisResult<BasicAuth>> {
        let provider = self.0.clone();
        let pairs = stream::once(async move { provider.subscribe() }).flatten();
        let failure = |why: String| RedisError::from((ErrorKind::Client, PROVIDER_FAILED, why));
        let guarded = AssertUnwindSafe(pairs).catch_unwind().map(move |pair| match pair {
            Ok(pair) => pair.map_err(|error| failure(error.to_string())),
            Err(_) => Err(failure("it panicked".into())),
        });
        guarded.boxed()
    }
}
