//! Plain connections for `cachectl`, whose commands concern a server and not a key.

use std::collections::HashMap;
use std::time::Duration;

use redis::aio::MultiplexedConnection;

use super::Link;
use super::dial::{Connection, Dialer};
use super::error::LinkError;
use super::greeting::{Mode, hello};
use super::pace::patiently;
use crate::config::RedisTarget;
use crate::config::redis_target::{Endpoint, Form};
use crate::error::Error;

/// A connection to one master.
#[doc(hidden)]
pub struct Direct {
    pub address: String,
    pub commands: MultiplexedConnection,
}

impl Direct {
    /// One for each master, or why it does not answer.
    pub(crate) async fn to_each(link: &Link) -> Vec<Result<Self, Error>> {
        let (deployment, mut all) = (&link.routes.deployment, Vec::new());
        for endpoint in link.routes.masters() {
            let address = endpoint.location.to_string();
            all.push(
                match patiently(deployment.dialer.limit, deployment.dialer.dial(&endpoint)).await {
                    Ok(Connection { mut commands, driver, .. }) => {
                        tokio::spawn(driver);
                        commands.set_response_timeout(deployment.settings.timeout);
                        Ok(Self { address, commands })
                    }
                    Err(failure) => Err(Error::Connect { address, cause: failure.cause }),
                },
            );
        }
        all
    }
}

/// The form of the deployment that a target's servers belong to, if one of them says so.
pub(crate) async fn recognize(
    target: &RedisTarget,
    timeout: Duration,
) -> Result<Option<Form>, Error> {
    let (seeds, mut failed) = (target.endpoints("redis")?, None);
    let Ok(dialer) = Dialer::new(&target.tls, seeds[0].transport, timeout) else { return Ok(None) };
    for seed in &seeds {
        // A sentinel's login is in its URL.
        let logins = [target.data_server(seed), Endpoint { database: 0, ..seed.clone() }];
        for endpoint in logins {
            match patiently(dialer.limit, ask_form(&dialer, &endpoint)).await {
                Ok(form) => return Ok(Some(form)),
                Err(failure) => {
                    let is_refusal = failure.remedy != super::Remedy::Waiting;
                    let address = seed.location.to_string();
                    failed.get_or_insert(Error::Connect { address, cause: failure.cause });
                    if !is_refusal {
                        break;
                    }
                }
            }
        }
    }
    failed.map_or(Ok(None), Err)
}

async fn ask_form(dialer: &Dialer, endpoint: &Endpoint) -> Result<Form, LinkError> {
    let mut connection = dialer.dial(endpoint).await?;
    connection.ping().await?;
    match hello(&mut connection).await?.0 {
        Mode::Standalone => Ok(Form::Server),
        Mode::Cluster => Ok(Form::Cluster),
        Mode::Sentinel => {
            let question = redis::cmd("SENTINEL").arg("MASTERS").take();
            let masters: Vec<HashMap<String, String>> =
                connection.ask("SENTINEL MASTERS", &question).await?;
            match &masters.iter().filter_map(|it| it.get("name").cloned()).collect::<Vec<_>>()[..] {
                [master] => Ok(Form::Sentinel { master: master.clone() }),
                names => Err(LinkError::refused(format_args!(
                    "it is a sentinel; choose among its masters ({}) with --master",
                    names.join(", ")
                ))),
            }
        }
    }
}
