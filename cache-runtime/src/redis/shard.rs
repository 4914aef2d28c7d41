//! A master's address, and the task that supervises it: greeting, heartbeat and reconnection.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::deployment::Deployment;
use super::dial::Connection;
use super::error::LinkError;
use super::greeting;
use super::master::{Hints, Master};
use super::pace::{Backoff, patiently};
use super::pool::Pool;
use super::server_clock::{Sample, ServerClock};
use super::status::{LinkEvent, Standing};
use crate::config::redis_target::{Endpoint, Location};
use crate::keeper;

/// Short enough that a demotion is a gap within the time for which copies are trusted.
const HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) struct Shard {
    pub(super) endpoint: Endpoint,
    standing: watch::Sender<Standing<Arc<Pool>>>,
    /// Cancelled when the address no longer serves any key.
    retired: CancellationToken,
    born: Instant,
}

impl Shard {
    /// Starts to supervise the address.
    pub(super) fn start(deployment: &Arc<Deployment>, location: Location) -> Arc<Self> {
        let shard = Arc::new(Self {
            endpoint: deployment.endpoint_at(location),
            standing: watch::Sender::new(Standing::Connecting),
            retired: deployment.closed.child_token(),
            born: Instant::now(),
        });
        let supervisor = Supervisor {
            shard: shard.clone(),
            deployment: deployment.clone(),
            last_run_id: None,
            deposed: None,
        };
        let supervised = shard.clone();
        keeper::handle().spawn(async move {
            supervised.retired.run_until_cancelled(supervisor.run()).await;
            let failure = LinkError::unreachable("no longer in use");
            supervised.standing.send_replace(Standing::Down(failure));
        });
        shard
    }

    pub(super) fn retire(&self) {
        self.retired.cancel();
    }

    /// Its connections, while it answers.
    pub(super) fn pool(&self) -> Option<Arc<Pool>> {
        self.with_pool(Arc::clone)
    }

    pub(super) fn with_pool<T>(&self, work: impl FnOnce(&Arc<Pool>) -> T) -> Option<T> {
        match &*self.standing.borrow() {
            Standing::Up(pool) => Some(work(pool)),
            Standing::Connecting | Standing::Down(_) => None,
        }
    }

    pub(super) fn failure(&self) -> Option<LinkError> {
        match &*self.standing.borrow() {
            Standing::Down(failure) => Some(failure.clone()),
            Standing::Connecting | Standing::Up(_) => None,
        }
    }

    pub(super) async fn first_attempt(&self) {
        _ = self.standing.subscribe().wait_for(|it| !matches!(it, Standing::Connecting)).await;
    }

    /// As [`Self::pool`], but a new master is worth waiting for during its first `timeout`.
    pub(super) async fn pool_soon(&self, timeout: Duration) -> Option<Arc<Pool>> {
        if let (None, Some(left)) = (self.pool(), timeout.checked_sub(self.born.elapsed())) {
            _ = tokio::time::timeout(left, self.first_attempt()).await;
        }
        self.pool()
    }
}

struct Supervisor {
    shard: Arc<Shard>,
    deployment: Arc<Deployment>,
    last_run_id: Option<String>,
    /// That of the server which was last seen as the master, unless it has been deposed.
    deposed: Option<CancellationToken>,
}

impl Supervisor {
    async fn run(mut self) {
        let (mut backoff, mut last) = (Backoff::default(), None);
        loop {
            backoff.pause().await;
            let began = Instant::now();
            let outcome =
                match patiently(self.deployment.dialer.limit, self.greet(last.take())).await {
                    Ok((mut connection, run_id, time)) => {
                        let master = self.accept(&connection, run_id, time);
                        let outcome = heartbeat(&mut connection, &master).await;
                        last = outcome.is_ok().then_some(connection);
                        if master.run_id.is_none() {
                            // During the pause its data connections could not tell a new server.
                            master.gone.cancel();
                        }
                        backoff.connection_lasted(began.elapsed());
                        outcome
                    }
                    Err(failure) => Err(failure),
                };
            if let Err(failure) = outcome {
                self.give_up(failure);
            }
        }
    }

    /// The `last` connection serves again if it is only the login that keeps us from a new one.
    async fn greet(
        &mut self,
        last: Option<Connection>,
    ) -> Result<(Connection, Option<String>, Sample), LinkError> {
        let mut connection = match (self.deployment.dialer.dial(&self.shard.endpoint).await, last) {
            (Err(failure), Some(mut last)) if failure.is_of_login() => {
                last.ping().await.or(Err(failure)).and(Ok(last))?
            }
            (dialled, _) => dialled?,
        };
        let run_id = match greeting::run_id(&mut connection).await {
            Err(failure)
                if connection.received.get() == 0 && self.deployment.status.is_opening() =>
            {
                // A server that wants TLS would not answer this either.
                let mut again = self.deployment.dialer.dial(&self.shard.endpoint).await?;
                return Err(again.ping().await.map_or(failure, |()| LinkError::closed_on(&"INFO")));
            }
            run_id => run_id?,
        };
        if !greeting::is_master(&mut connection, &self.deployment.form).await? {
            if self.depose() {
                self.deployment.status.announce(LinkEvent::Gap);
            }
            return Err(greeting::as_replica(&mut connection, &self.deployment).await);
        }
        let time = greeting::time(&mut connection).await?;
        greeting::probe(&mut connection, &self.deployment).await?;
        Ok((connection, run_id, time))
    }

    /// Puts the server that has been greeted to use, unless it is in use already.
    fn accept(
        &mut self,
        connection: &Connection,
        run_id: Option<String>,
        time: Sample,
    ) -> Arc<Master> {
        let is_same_run = run_id.is_some() && run_id == self.last_run_id;
        if !is_same_run && self.last_run_id.is_some() {
            self.deployment.status.announce(LinkEvent::Restarted);
        }
        self.last_run_id.clone_from(&run_id);
        if !is_same_run || self.deposed.is_none() {
            self.depose();
            self.deployment.status.announce(LinkEvent::MasterChanged);
        } else if let Some(pool) = self.shard.pool() {
            *pool.master.heartbeat.lock() = connection.lender();
            return pool.master.clone();
        }

        let deposed = self.deposed.get_or_insert_with(|| self.shard.retired.child_token());
        let pool = Pool::new(Master {
            deployment: self.deployment.clone(),
            endpoint: self.shard.endpoint.clone(),
            run_id,
            clock: ServerClock::new(time),
            gone: deposed.child_token(),
            deposed: deposed.clone(),
            hints: Hints::default(),
            heartbeat: connection.lender().into(),
        });
        self.shard.standing.send_replace(Standing::Up(pool.clone()));
        self.deployment.status.set(&self.shard.endpoint.location, Some(Standing::Up(())));
        self.deployment.status.announce(LinkEvent::Up);
        pool.master.clone()
    }

    /// False if there was no master.
    fn depose(&mut self) -> bool {
        self.deposed.take().inspect(CancellationToken::cancel).is_some()
    }

    fn give_up(&self, failure: LinkError) {
        if let Standing::Up(pool) =
            self.shard.standing.send_replace(Standing::Down(failure.clone()))
        {
            pool.master.gone.cancel();
        }
        self.deployment.status.set(&self.shard.endpoint.location, Some(Standing::Down(failure)));
        self.deployment.rediscover.notify_one();
    }
}

/// Ends with `Ok` when only a new greeting can tell how the server is, and `Err` in an outage.
async fn heartbeat(connection: &mut Connection, master: &Master) -> Result<(), LinkError> {
    let mut beats = tokio::time::interval(HEARTBEAT);
    beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    beats.reset();
    loop {
        let after_silence = tokio::select! {
            _ = beats.tick() => false,
            () = master.hints.silence.notified() => true,
            () = master.hints.doubt.notified() => return Ok(()),
            () = connection.closed() => return Ok(()),
        };
        master.hints.flowing.store(false, Relaxed);
        let is_well = async {
            if after_silence {
                // A server that has paused its writers answers all else, but no script.
                let script = redis::cmd("EVAL").arg("return 1").arg(0).take();
                return connection.ask::<bool>("EVAL", &script).await;
            }
            master.clock.correct(greeting::time(connection).await?);
            greeting::is_master(connection, &master.deployment.form).await
        };
        match patiently(master.timeout(), async { Ok(is_well.await.unwrap_or(false)) }).await {
            Ok(true) => {}
            Err(silence) if !master.hints.flowing.load(Relaxed) => return Err(silence),
            Ok(false) | Err(_) => return Ok(()),
        }
    }
}
