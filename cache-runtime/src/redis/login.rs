//! Hands a connection's login to the `redis` crate.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use redis::{
    AsyncConnectionConfig, BasicAuth, ErrorKind, RedisConnectionInfo, RedisError, RedisResult,
    StreamingCredentialsProvider,
};
use tokio::time::timeout;

use super::error::{LinkError, PROVIDER_FAILED};
use crate::config::redis_target::{Login, Secret};

const FIRST_TOKEN: Duration = Duration::from_secs(10);

/// What the crate opens a connection with.
pub(super) type Opening = (RedisConnectionInfo, AsyncConnectionConfig);

/// The password or the first token is awaited for `patience`.
pub(super) async fn add(
    login: &Login,
    (mut info, config): Opening,
    patience: Duration,
) -> Result<Opening, LinkError> {
    if let Some(username) = &login.username {
        info = info.set_username(username);
    }
    Ok(match &login.secret {
        None => (info, config),
        Some(Secret::Text(password)) => (info.set_password(password), config),
        Some(Secret::File(path)) => {
            (info.set_password(read_password(path, patience).await?), config)
        }
        Some(Secret::Provider(provider)) => {
            (info, config.set_credentials_provider(Guarded(provider.0.clone(), patience)))
        }
    })
}

/// Gives a provider time to fetch its first token, which may take longer than a connection may.
pub(super) async fn prepare(login: &Login) {
    if let Some(Secret::Provider(provider)) = &login.secret {
        Guarded(provider.0.clone(), FIRST_TOKEN).subscribe().next().await;
    }
}

async fn read_password(path: &Path, patience: Duration) -> Result<String, LinkError> {
    let failure = |why: &dyn std::fmt::Display| {
        LinkError::login(format_args!("`password_file` {}: {why}", path.display()))
    };
    let read = timeout(patience, tokio::fs::read_to_string(path)).await;
    let text = read.map_err(|_| failure(&"reading it hangs"))?.map_err(|error| failure(&error))?;
    match text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']) {
        "" => Err(failure(&"it is empty")),
        lines if lines.contains(['\r', '\n']) => Err(failure(&"it has more than one line")),
        password => Ok(password.into()),
    }
}

/// Tells the application's failures and delays from the server's, and keeps its panics from our tasks.
struct Guarded(Arc<dyn StreamingCredentialsProvider>, Duration);

impl StreamingCredentialsProvider for Guarded {
    fn subscribe(&self) -> BoxStream<'static, RedisResult<BasicAuth>> {
        let (provider, patience) = (self.0.clone(), self.1);
        let pairs = stream::once(async move {
            let mut pairs =
                provider.subscribe().map(|pair| pair.map_err(|it| it.to_string())).fuse();
            let first = match timeout(patience, pairs.next()).await {
                Ok(first) => first.unwrap_or_else(|| Err("its stream is empty".into())),
                Err(_) => Err(format!("it gave nothing within {patience:?}")),
            };
            stream::iter([first]).chain(pairs)
        });
        let guarded = AssertUnwindSafe(pairs.flatten()).catch_unwind().map(|pair| {
            let pair = pair.unwrap_or_else(|_| Err("it panicked".into()));
            pair.map_err(|why| RedisError::from((ErrorKind::Client, PROVIDER_FAILED, why)))
        });
        guarded.boxed()
    }
}
