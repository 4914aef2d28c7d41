//! Asks a cluster for its layout.

use futures_util::{StreamExt, stream};
use redis::Value;

use super::failure::Failure;
use super::hub::Hub;
use super::layout::Layout;
use super::pace::patiently;
use super::reader::garbled;
use crate::config::target::{Address, Endpoint};

/// So that a frozen node does not hold up the answer.
const ASKED_AT_ONCE: usize = 2;

pub(super) async fn discover(hub: &Hub) -> Result<Layout, Failure> {
    let known = hub.nodes().into_iter().map(|node| node.endpoint.address.clone());
    let candidates: Vec<_> = known.chain(hub.seeds.iter().map(|it| it.address.clone())).collect();
    let mut answers = stream::iter(candidates)
        .map(|address| patiently(hub.dialer.limit, ask(hub, address)))
        .buffer_unordered(ASKED_AT_ONCE);
    let mut worst = Failure::unreachable("no node answers");
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(layout) => return Ok(layout),
            Err(failure) => worst = worst.or_worse(failure),
        }
    }
    Err(worst)
}

async fn ask(hub: &Hub, address: Address) -> Result<Layout, Failure> {
    let endpoint = Endpoint { address, ..hub.login.clone() };
    let mut wire = hub.dialer.dial(&endpoint).await?;
    let ranges: Vec<Value> = wire.ask("CLUSTER SLOTS", redis::cmd("CLUSTER").arg("SLOTS")).await?;
    if ranges.is_empty() {
        return Err(Failure::unreachable("the cluster has no slots assigned"));
    }
    let layout = ranges.iter().map(|range| {
        let [Value::Int(first), Value::Int(last), master, ..] = range.as_sequence()? else {
            return None;
        };
        let [host, Value::Int(port), ..] = master.as_sequence()? else { return None };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        let [first, last, port] = [first, last, port].map(|&number| u16::try_from(number).ok());
        Some((first?..=last?, endpoint.address.neighbour(&host.unwrap_or_default(), port?)?))
    });
    Ok(layout.collect::<Option<_>>().ok_or_else(garbled)?)
}
