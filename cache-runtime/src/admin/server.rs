//! One Redis deployment, seen from outside its fleet.

use std::sync::Arc;
use std::time::Duration;

use crate::catalog::switches::{self, Setter};
use crate::clock::Clock;
use crate::config::RedisTarget;
use crate::config::redis_target::{Form, Whereabouts};
use crate::error::Error;
use crate::hot::ranking::redis::RedisCounts;
use crate::hot::ranking::{CountStore, Window};
use crate::key::Key;
use crate::redis::{Direct, LinkEvent, Request};
use crate::store::names::{Names, Prefix, own_channel};
use crate::store::redis::RedisStore;
use crate::store::{Change, Event, ProcessId, message};

pub struct Server(pub(super) Arc<RedisStore>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Connecting changes nothing.
    Read,
    /// It tries all that the cache does, as a process does when it starts.
    Probe,
}

/// What the fleet's channel brings.
pub enum Notice {
    /// Zero is the sender of a replay.
    Change { sender: u64, change: Change },
    /// A function has been turned off or on.
    Switch,
    /// Some may have been missed.
    Gap,
}

/// Gives a target of one or more URLs the form that its servers say they have.
pub async fn recognize(target: &mut RedisTarget, timeout: Duration) -> Result<(), Error> {
    target.form = Form::Server;
    target.form = crate::redis::recognize(target, timeout).await?.unwrap_or(Form::Server);
    Ok(())
}

/// A target without credentials.
#[must_use]
pub fn locate(Whereabouts { form, urls, database }: &Whereabouts) -> RedisTarget {
    RedisTarget::new(form.clone(), urls).database_number(*database)
}

impl Server {
    /// `listener` runs on the housekeeping thread.
    pub async fn open(
        target: &RedisTarget,
        (namespace, timeout): (&str, Duration),
        access: Access,
        listener: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (names, listener) = (Names::new(namespace), Arc::new(listener));
        let hear = listener.clone();
        let on_message = move |bytes: &[u8]| match message::parse(bytes) {
            Some((sender, Event::Changed(change))) => {
                hear(Notice::Change { sender: sender.0, change });
            }
            Some((_, Event::RollCall)) => hear(Notice::Switch),
            Some(_) => {}
            None => hear(Notice::Gap),
        };
        let on_event = move |event| {
            if matches!(event, LinkEvent::Gap | LinkEvent::Down) {
                listener(Notice::Gap);
            }
        };
        let probe_key = (access == Access::Probe).then(|| names.key(Prefix::Probe, ""));
        let store = RedisStore::visit(
            (target, names),
            timeout,
            probe_key,
            (Arc::new(on_message), Arc::new(on_event)),
        );
        Ok(Self(Arc::new(store.await?)))
    }

    /// The Redis key for `name`. A function's entries go on from it with a slash.
    #[must_use]
    pub fn key(&self, prefix: Prefix, name: &str) -> String {
        self.0.names().key(prefix, name)
    }

    /// Each process has a channel of its own, whose name goes on from this with a slash and its id.
    #[must_use]
    pub fn channel(&self) -> &str {
        &self.0.requests.channel
    }

    pub async fn masters(&self) -> Vec<Result<Direct, Error>> {
        Direct::to_each(&self.0.link).await
    }

    /// Sends a command to the master that has `key`.
    pub async fn ask<T: redis::FromRedisValue>(
        &self,
        name: &'static str,
        key: String,
        arguments: &[&str],
    ) -> Result<T, Error> {
        let request = arguments.iter().fold(Request::command(name, key), Request::arg);
        Ok(self.0.link.send_one(request).await.parse()?)
    }

    /// Asks one process to check in.
    pub async fn call_roll(&self, process: u64) -> Result<(), Error> {
        let request = Request::command("PUBLISH", own_channel(self.channel(), ProcessId(process)));
        Ok(self.0.link.send_one(request.arg(message::ROLL_CALL)).await.parse()?)
    }

    /// Each function that is off, with the time that is left.
    pub async fn switches(&self) -> Result<Vec<(String, Duration)>, Error> {
        let left = |end| super::time_left(Clock::System.now(), end);
        let all = switches::read(&self.0).await?.into_iter().map(|(name, end)| (name, left(end)));
        // The process's clock may not have moved since the reply.
        Ok(all.filter(|(_, left)| *left > Clock::System.lag()).collect())
    }

    /// Zero turns the function on, and [`Duration::MAX`] off until then.
    pub async fn switch(&self, function: &str, off_for: Duration) -> Result<(), Error> {
        Ok(switches::set(&self.0, (function, off_for), Setter::Operator).await?)
    }

    /// The most called keys of the last complete interval, each with its function and its calls.
    pub async fn most_called(
        &self,
        interval: Duration,
        limit: usize,
    ) -> Result<Vec<(String, Key, u64)>, Error> {
        let (counts, interval) =
            (RedisCounts(self.0.clone()), interval.max(Duration::from_millis(1)));
        let window = Window::last_complete(counts.now().await?, interval);
        Ok(counts.named_top(window, limit, 1).await?)
    }
}
