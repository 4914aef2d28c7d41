//! The HTTP interface: it checks each request, and calls the catalogue.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use cache_runtime::{RateLimiter, runtime};
use sqlx::AnyPool;

use crate::catalogue::{self, Listing, Product};
use crate::failure::{Failure, Result};
use crate::settings::Clients;

type Db = State<AnyPool>;

pub fn router(db: AnyPool, clients: Clients) -> Result<Router, cache_runtime::Error> {
    let minute = Duration::from_mins(1);
    let limiter = runtime().rate_limiter("clients", clients.requests_per_minute, minute)?;
    Ok(Router::new()
        .route("/", get(front_page))
        .route("/categories/{name}", get(category))
        .route("/products/{id}", get(product).put(put))
        .route("/products/{id}/stock", get(stock))
        .route("/products/{id}/orders", post(order))
        .route("/discounts/{percent}", post(discount))
        .route_layer(from_fn_with_state((limiter, clients.allow.into()), limit))
        .with_state(db))
}

async fn limit(
    State((limiter, allowed)): State<(RateLimiter, Arc<[IpAddr]>)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let client = peer.ip().to_canonical();
    if !allowed.contains(&client) {
        limiter.check(&client.to_string()).await.map_err(Failure::TooManyRequests)?;
    }
    Ok(next.run(request).await)
}

async fn front_page(State(db): Db) -> Result<Json<Vec<Product>>> {
    catalogue::front_page(&db).await.map(Json)
}

async fn category(State(db): Db, Path(name): Path<String>) -> Result<Json<Vec<Product>>> {
    check_name(&name)?;
    catalogue::category(&db, &name).await.map(Json)
}

async fn product(State(db): Db, Path(id): Path<i64>) -> Result<Json<Product>> {
    find(&db, id).await.map(Json)
}

async fn stock(State(db): Db, Path(id): Path<i64>) -> Result<Json<i64>> {
    find(&db, id).await?;
    catalogue::stock(&db, id).await?.map(Json).ok_or(Failure::NotFound)
}

async fn order(State(db): Db, Path(id): Path<i64>) -> Result<StatusCode> {
    find(&db, id).await?;
    catalogue::order(&db, id).await.map(|()| StatusCode::CREATED)
}

async fn put(State(db): Db, Path(id): Path<i64>, Json(it): Json<Listing>) -> Result<StatusCode> {
    check_id(id)?;
    check_name(&it.name)?;
    check_name(&it.category)?;
    catalogue::put(&db, id, it).await.map(|()| StatusCode::NO_CONTENT)
}

async fn discount(State(db): Db, Path(percent): Path<u8>) -> Result<StatusCode> {
    check((1..100).contains(&percent), "a discount is from 1 to 99 percent")?;
    catalogue::discount(&db, percent).await.map(|()| StatusCode::NO_CONTENT)
}

async fn find(db: &AnyPool, id: i64) -> Result<Product> {
    check_id(id)?;
    catalogue::products(db, &[id]).await?.pop().ok_or(Failure::NotFound)
}

fn check_id(id: i64) -> Result<()> {
    check(id > 0, "an id is a positive number")
}

/// PostgreSQL refuses a NUL, and errors that a client can cause would let it open the breaker.
fn check_name(name: &str) -> Result<()> {
    let is_plain = (1..=100).contains(&name.len()) && !name.contains(char::is_control);
    check(is_plain, "a name has 1 to 100 bytes, and no control characters")
}

fn check(holds: bool, rule: &'static str) -> Result<()> {
    holds.then_some(()).ok_or(Failure::Invalid(rule))
}
