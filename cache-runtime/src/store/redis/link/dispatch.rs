//! Takes requests to their shards, and again wherever a reply points.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::connection::Exchange;
use super::hub::Hub;
use super::request::{Reply, Request, Retry};
use super::shard::Shard;
use crate::RedisFault;
use crate::config::target::Form;

const MAX_ATTEMPTS: usize = 6;
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

/// Requests, each with its place among the replies.
type Pending = Vec<(usize, Request)>;

pub(super) async fn send(hub: &Arc<Hub>, requests: Vec<Request>) -> Result<Vec<Reply>, RedisFault> {
    let Some(node) = hub.common_node(&requests) else {
        return Box::pin(scatter(hub, requests)).await;
    };
    let Exchange { requests, mut replies } = node.exchange(requests).await?;
    if requests.iter().any(|request| request.retry.is_some()) {
        let again = requests.into_iter().enumerate().filter(|(_, it)| it.retry.is_some());
        let _ = Box::pin(complete(hub, again.collect(), &mut replies)).await;
    }
    Ok(replies)
}

async fn scatter(hub: &Arc<Hub>, requests: Vec<Request>) -> Result<Vec<Reply>, RedisFault> {
    let unanswered = |_| Reply::untimed(Err(RedisFault::Down));
    let mut replies: Vec<_> = requests.iter().map(unanswered).collect();
    match complete(hub, requests.into_iter().enumerate().collect(), &mut replies).await {
        Err(fault) if replies.iter().all(|reply| reply.value.is_err()) => Err(fault),
        _ => Ok(replies),
    }
}

/// Fills in the replies to `pending`. An error says that some shard could not be reached.
async fn complete(
    hub: &Arc<Hub>,
    mut pending: Pending,
    replies: &mut [Reply],
) -> Result<(), RedisFault> {
    let mut reached = Ok(());
    for _ in 0..MAX_ATTEMPTS {
        if pending.iter().any(|(_, it)| matches!(it.retry.as_deref(), Some(Retry::Soon))) {
            tokio::time::sleep(MIGRATION_PAUSE).await;
        }
        let parts = split(hub, std::mem::take(&mut pending));
        for (places, outcome) in join_all(parts.into_iter().map(|part| part.send(hub))).await {
            match outcome {
                Ok(exchange) => {
                    let answered = exchange.requests.into_iter().zip(exchange.replies);
                    for (place, (request, reply)) in places.into_iter().zip(answered) {
                        replies[place] = reply;
                        pending.extend(request.retry.is_some().then_some((place, request)));
                    }
                }
                Err(fault) => {
                    reached = Err(fault);
                    for place in places {
                        replies[place].value = Err(fault);
                    }
                }
            }
        }
        if pending.is_empty() {
            break;
        }
    }
    reached
}

/// The requests for one shard, or for none where nobody serves their keys.
struct Part {
    shard: Option<Arc<Shard>>,
    places: Vec<usize>,
    requests: Vec<Request>,
}

impl Part {
    async fn send(self, hub: &Hub) -> (Vec<usize>, Result<Exchange, RedisFault>) {
        let outcome = async {
            let shard = self.shard.ok_or(RedisFault::Down)?;
            let node = match shard.node() {
                Some(node) => node,
                None => shard.node_soon(hub.settings.timeout).await.ok_or(RedisFault::Down)?,
            };
            node.exchange(self.requests).await
        };
        (self.places, outcome.await)
    }
}

fn split(hub: &Arc<Hub>, pending: Pending) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    for (place, request) in pending {
        let shard = destination(hub, &request);
        let identity = |shard: &Option<Arc<Shard>>| shard.as_ref().map(Arc::as_ptr);
        match parts.iter_mut().find(|part| identity(&part.shard) == identity(&shard)) {
            Some(part) => {
                part.places.push(place);
                part.requests.push(request);
            }
            None => parts.push(Part { shard, places: vec![place], requests: vec![request] }),
        }
    }
    parts
}

fn destination(hub: &Arc<Hub>, request: &Request) -> Option<Arc<Shard>> {
    match (request.retry.as_deref(), &hub.form) {
        (Some(Retry::Moved(address)), Form::Cluster) => {
            hub.outdated.notify_one();
            Some(hub.shard_at(address))
        }
        (Some(Retry::Ask(address)), Form::Cluster) => Some(hub.shard_at(address)),
        _ => hub.owner(request.key()),
    }
}
