//! A process's side of `cachectl`. It publishes what its functions look like, and obeys the switches
//! that turn them off.
//!
//! Both happen when it starts, at a *roll call*, after a gap, and now and then.

pub(crate) mod records;
pub(crate) mod switches;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use self::records::{Build, Process, Record, Usage, encode};
use self::switches::Setter;
use crate::clock::{Moment, millis};
use crate::config::{Config, RedisTarget};
use crate::error::RedisFault;
use crate::flow::LocalTier;
use crate::function::registry;
use crate::redis::{LinkEvent, Request, Script};
use crate::store::names::Prefix;
use crate::store::redis::RedisStore;
use crate::store::{Event, LONGEST_EXPIRY, ProcessId};

static CHECK_IN: Script = Script::new("", include_str!("check_in.lua"));

const CHECK_IN_EVERY: Duration = Duration::from_secs(10 * 60);
/// So that a flood of gaps is no flood of commands.
const AT_MOST_EVERY: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// Beyond this, those that would expire first go, which are the records of processes that have ended.
const MOST_RECORDS: usize = 20_000;

/// What calls for a check-in.
#[derive(Default)]
pub(crate) struct Calls {
    roll: Notify,
    /// A function has had its first call.
    pub(crate) usage: Notify,
}

impl Calls {
    pub(crate) fn hear(&self, event: &Event) {
        use LinkEvent::{Gap, MasterChanged, Up};
        if matches!(event, Event::RollCall | Event::Link(Gap | MasterChanged | Up)) {
            self.roll.notify_one();
        }
    }
}

/// A record, with its lifetime.
type Encoded = (Duration, Vec<u8>);

fn encoded(record: &Record) -> Encoded {
    (record.lifetime(), encode(record))
}

pub(crate) struct Catalog {
    /// The primary, and then the backup.
    servers: Vec<Arc<RedisStore>>,
    local: Arc<LocalTier>,
    process: ProcessId,
    /// The process and its build.
    fixed: Vec<Encoded>,
    /// The records of usage that have been sent since the last check-in.
    sent: HashSet<Vec<u8>>,
}

impl Catalog {
    pub(crate) fn new(
        servers: Vec<Arc<RedisStore>>,
        local: Arc<LocalTier>,
        (config, process): (&Config, ProcessId),
    ) -> Self {
        let build = Some(Build::of(registry::all())).filter(|it| !it.functions.is_empty());
        let (program, hotspot) = (std::env::current_exe().unwrap_or_default(), &config.hotspot);
        let own = Process {
            id: process.0,
            host: gethostname::gethostname().to_string_lossy().into(),
            pid: std::process::id(),
            program: program.file_name().unwrap_or_default().to_string_lossy().into(),
            library: env!("CARGO_PKG_VERSION").into(),
            format: crate::envelope::FORMAT,
            build: build.as_ref().map(|build| build.id),
            backup: config.backup.as_ref().map(RedisTarget::whereabouts),
            redis_timeout: config.redis_timeout,
            invalidate_again_after: config.invalidate_again_after,
            hotspot: hotspot.enabled.then_some((hotspot.interval, hotspot.threshold)),
        };
        let fixed = build.map(Record::Build).into_iter().chain([Record::Process(own)]);
        Self {
            servers,
            local,
            process,
            fixed: fixed.map(|it| encoded(&it)).collect(),
            sent: HashSet::new(),
        }
    }

    /// Obeys the switches, and sends every record. False if that is worth another try.
    pub(crate) async fn check_in(&mut self) -> bool {
        let mut records = self.fixed.clone();
        self.sent.clear();
        records.extend(self.take_news());
        let (has_obeyed, has_sent) = tokio::join!(self.obey(), self.send(&records));
        has_obeyed && has_sent
    }

    /// Goes on from a check-in, for ever.
    pub(crate) async fn keep_up(mut self, mut is_done: bool) {
        let local = self.local.clone();
        loop {
            let mut next = Instant::now() + if is_done { CHECK_IN_EVERY } else { RETRY_AFTER };
            loop {
                tokio::select! {
                    biased;
                    () = local.check_ins.roll.notified() => break,
                    () = sleep_until(next) => break,
                    () = local.check_ins.usage.notified() => {}
                }
                let news = self.take_news();
                if !news.is_empty() && !self.send(&news).await {
                    next = next.min(Instant::now() + RETRY_AFTER);
                }
            }
            is_done = self.check_in().await;
            sleep(AT_MOST_EVERY).await;
        }
    }

    /// The records of usage that are yet to be sent.
    fn take_news(&mut self) -> Vec<Encoded> {
        let functions = registry::all().iter().zip(&self.local.functions);
        let used = functions.filter_map(|(named, state)| Some(Usage::of(named, state.policy()?)));
        let records = used.map(|usage| encoded(&Record::Usage(usage)));
        records.filter(|(_, bytes)| self.sent.insert(bytes.clone())).collect()
    }

    async fn send(&self, records: &[Encoded]) -> bool {
        let as_backup = [encoded(&Record::BackupOf(self.process.0))];
        let write = |bytes: &mut Vec<u8>, server: usize| {
            for (lifetime, record) in records.iter().chain(&as_backup[..server]) {
                bytes.extend(millis(*lifetime).to_be_bytes());
                bytes.extend(u32::try_from(record.len()).unwrap_or(u32::MAX).to_be_bytes());
                bytes.extend(record);
            }
        };
        let sends = self.servers.iter().enumerate().map(|(server, redis)| {
            let request = Request::script(&CHECK_IN, redis.names().key(Prefix::Catalog, ""));
            let request = request.number(millis(LONGEST_EXPIRY)).number(MOST_RECORDS);
            redis.link.send_upkeep(request.arg_with(|bytes| write(bytes, server)))
        });
        let replies = join_all(sends.collect::<Vec<_>>()).await;
        self.is_settled(replies.iter().map(|reply| reply.value.as_ref().err()))
    }

    /// A function is off if any server says so. Only the primary's word turns it on before its time.
    async fn obey(&self) -> bool {
        let reads = self.servers.iter().map(|redis| switches::read(redis));
        let answers = join_all(reads.collect::<Vec<_>>()).await;
        for (index, named) in registry::all().iter().enumerate() {
            let end_on = |server: &[(String, Moment)]| {
                server.iter().find(|(name, _)| *name == *named.name).map(|&(_, end)| end)
            };
            let is_told = answers[0].as_deref().is_ok_and(|primary| end_on(primary).is_some());
            let own = (!is_told).then(|| self.local.functions[index].off_until());
            let end = answers.iter().flatten().filter_map(|it| end_on(it)).chain(own).max();
            let off_for = self.local.turn_off(index, end.unwrap_or(Moment::PAST));
            for (redis, answer) in self.servers.iter().zip(&answers) {
                if !off_for.is_zero() && answer.as_deref().is_ok_and(|it| end_on(it).is_none()) {
                    _ = switches::set(redis, (&named.name, off_for), Setter::Process).await;
                }
            }
        }
        for (redis, answer) in self.servers.iter().zip(&answers) {
            if answer.as_ref().is_ok_and(|switches| !switches.is_empty()) {
                switches::renew(redis).await;
            }
        }
        self.is_settled(answers.iter().map(|answer| answer.as_ref().err()))
    }

    /// Given each server's fault. One that is down calls for a check-in when it is back.
    fn is_settled<'a>(&self, faults: impl Iterator<Item = Option<&'a RedisFault>>) -> bool {
        let is_passing = |fault| matches!(fault, Some(&(RedisFault::Down | RedisFault::Timeout)));
        !self
            .servers
            .iter()
            .zip(faults)
            .any(|(redis, fault)| is_passing(fault) && redis.link.is_up())
    }
}
