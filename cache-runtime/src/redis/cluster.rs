//! Asks a cluster for its masters.

use futures_util::{StreamExt, stream};
use redis::Value;

use super::deployment::Deployment;
use super::error::LinkError;
use super::pace::patiently;
use super::routes::{Routes, SlotMap};
use crate::config::redis_target::Location;

/// So that a frozen node does not hold up the answer.
const ASKED_AT_ONCE: usize = 2;

pub(super) async fn discover(routes: &Routes) -> Result<SlotMap, LinkError> {
    let deployment = &*routes.deployment;
    let known = routes.pools().into_iter().map(|pool| pool.master.endpoint.location.clone());
    let seeds = deployment.seeds.iter().map(|seed| seed.location.clone());
    let mut answers = stream::iter(known.chain(seeds).collect::<Vec<_>>())
        .map(|location| patiently(deployment.dialer.limit, ask(deployment, location)))
        .buffer_unordered(ASKED_AT_ONCE);
    let mut worst = LinkError::unreachable("no node answers");
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(map) => return Ok(map),
            Err(failure) => worst = worst.or_worse(failure),
        }
    }
    Err(worst)
}

async fn ask(deployment: &Deployment, location: Location) -> Result<SlotMap, LinkError> {
    let endpoint = deployment.endpoint_at(location);
    let mut connection = deployment.dialer.dial(&endpoint).await?;
    let question = redis::cmd("CLUSTER").arg("SLOTS").take();
    let ranges: Vec<Value> = connection.ask("CLUSTER SLOTS", &question).await?;
    if ranges.is_empty() {
        return Err(LinkError::unreachable("the cluster has no slots assigned"));
    }
    let map = ranges.iter().map(|range| {
        let [Value::Int(first), Value::Int(last), master, ..] = range.as_sequence()? else {
            return None;
        };
        let [host, Value::Int(port), ..] = master.as_sequence()? else { return None };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        let [first, last, port] = [first, last, port].map(|&number| u16::try_from(number).ok());
        Some((first?..=last?, endpoint.location.neighbour(&host.unwrap_or_default(), port?)))
    });
    let located = |range: Option<(_, Option<Location>)>| match range {
        Some((slots, Some(location))) => Ok((slots, location)),
        Some((_, None)) => Err(LinkError::refused(
            "CLUSTER SLOTS gives a master's endpoint as `?`; set `cluster-announce-hostname` on \
             every node, or `cluster-preferred-endpoint-type ip`",
        )),
        None => Err(LinkError::garbled()),
    };
    map.map(located).collect()
}
