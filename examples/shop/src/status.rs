//! What the cache is doing: `/metrics` for Prometheus, and `/status` for people.

use std::future::ready;
use std::time::Duration;

use axum::response::Html;
use axum::routing::get;
use axum::{Json, Router};
use cache_runtime::runtime;
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder};
use serde_json::{Value, json};

/// Installs the metrics recorder, so call it before the first load.
pub fn router() -> Result<Router, BuildError> {
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let recorder = prometheus.clone();
    // Samples of load times would otherwise pile up until the next scrape.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            recorder.run_upkeep();
        }
    });
    Ok(Router::new()
        .route("/metrics", get(move || ready(prometheus.render())))
        .route("/status", get(Html(include_str!("status.html"))))
        .route("/status.json", get(snapshot)))
}

async fn snapshot() -> Json<Value> {
    let cache = runtime();
    let hot_keys = cache.hot_keys().await;
    Json(
        json!({ "functions": cache.stats().functions, "health": cache.health(), "hot_keys": hot_keys }),
    )
}
