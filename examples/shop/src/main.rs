//! A product catalogue behind the cache. Start reading at `catalogue.rs`.
//!
//! `shop [SETTINGS.toml]` also reads the variables `DATABASE_URL`, `REDIS_URL` and `LISTEN`.

mod catalogue;
mod database;
mod failure;
mod outbox;
mod routes;
mod settings;
mod status;

use std::env;
use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use tokio::net::TcpListener;

use crate::settings::Settings;

const DEFAULT_SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/shop.toml");

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().init();
    let Err(error) = serve().await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn serve() -> anyhow::Result<()> {
    let path = env::args_os().nth(1).unwrap_or(DEFAULT_SETTINGS.into());
    let Settings { clients, mut cache } = Settings::read(Path::new(&path))?;
    if let Ok(url) = env::var("REDIS_URL") {
        cache = cache.with_redis(url);
    }
    let status = status::router()?;
    let cache = cache_runtime::init(cache).await?;

    let url = env::var("DATABASE_URL").unwrap_or("sqlite:shop.db?mode=rwc".into());
    let db = database::open(&url).await.context("cannot use the database")?;
    let app = routes::router(db.clone(), clients)?.merge(status);
    catalogue::warm_up(&db).await.context("cannot warm the cache")?;

    let address = env::var("LISTEN").unwrap_or("127.0.0.1:3000".into());
    let listener = TcpListener::bind(&address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; set LISTEN"))?;
    let stop = stop_signal()?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(stop)
        .await?;

    // In this order: requests invalidate, and background loads use the pool.
    cache.shutdown().await;
    db.close().await;
    tracing::info!("stopped");
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
