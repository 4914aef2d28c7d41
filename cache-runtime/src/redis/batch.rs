//! Turns many requests into few commands, and the commands' replies back into one for each request.

use redis::{Cmd, Pipeline, ServerError, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::error::classify;
use super::request::{Reply, Request, Retry, Script, Verb};
use crate::clock::ServerTime;
use crate::config::redis_target::{Form, Location};
use crate::error::RedisFault;

/// Redis serves nobody else during a script. These keep one to about a millisecond.
const KEYS_PER_SCRIPT: usize = 64;
const BYTES_PER_SCRIPT: usize = 256 << 10;
/// How many different keys one batch shares. They are searched one by one.
const MOST_SHARED: usize = 16;

/// Where a request's reply is among those of the pipeline.
#[derive(Clone, Copy)]
pub(super) enum ReplyAt {
    Own { command: usize },
    Shared { command: usize },
    InScript { command: usize, index: usize },
}

/// Packs the batches of one connection.
pub(super) struct Packer {
    keys_per_script: usize,
    /// The scripts whose source this connection has sent.
    loaded: Vec<&'static Script>,
}

/// Requests that become one run of a script.
struct Run<'a> {
    script: &'static Script,
    command: usize,
    /// The index of its first request among all.
    first: usize,
    requests: Vec<&'a Request>,
    size: usize,
}

impl Packer {
    pub(super) fn new(form: &Form) -> Self {
        // A cluster's keys lie in different slots, which one script cannot cross.
        let keys_per_script = if *form == Form::Cluster { 1 } else { KEYS_PER_SCRIPT };
        Self { keys_per_script, loaded: Vec::new() }
    }

    /// The pipeline for `requests`, and where each will find its reply.
    pub(super) fn pack<'a>(
        &mut self,
        requests: impl Iterator<Item = &'a Request>,
    ) -> (Pipeline, Vec<ReplyAt>) {
        let (mut commands, mut runs) = (Vec::new(), Vec::<Run<'_>>::new());
        let mut shared = Vec::new();
        let place = |(first, request): (usize, &'a Request)| {
            if let Some(Retry::Ask(_)) = request.retry.as_deref() {
                commands.push(redis::cmd("ASKING"));
            }
            let command = commands.len();
            match &request.verb {
                Verb::Command(name) => commands.push(plain_command(name, request)),
                Verb::SharedGet => {
                    let (key, may_share) = (request.key(), request.retry.is_none());
                    match shared.iter().find(|(other, _)| may_share && *other == key) {
                        Some(&(_, command)) => return ReplyAt::Shared { command },
                        None => commands.push(plain_command("GET", request)),
                    }
                    if may_share && shared.len() < MOST_SHARED {
                        shared.push((key, command));
                        return ReplyAt::Shared { command };
                    }
                }
                Verb::Script(script) => {
                    let last = runs.iter().rposition(|run| std::ptr::eq(run.script, *script));
                    let has_room = |&last: &usize| {
                        runs[last].requests.len() < self.keys_per_script
                            && runs[last].size + request.size() <= BYTES_PER_SCRIPT
                    };
                    let open = last.filter(has_room).unwrap_or_else(|| {
                        commands.push(Cmd::new());
                        runs.push(Run { script, command, first, requests: Vec::new(), size: 0 });
                        runs.len() - 1
                    });
                    let run = &mut runs[open];
                    run.size += request.size();
                    run.requests.push(request);
                    return ReplyAt::InScript {
                        command: run.command,
                        index: run.requests.len() - 1,
                    };
                }
            }
            ReplyAt::Own { command }
        };
        let mut places: Vec<_> = requests.enumerate().map(place).collect();

        for run in runs {
            commands[run.command] = self.script_command(&run);
            if run.requests.len() == 1 {
                places[run.first] = ReplyAt::Own { command: run.command };
            }
        }
        let mut pipeline = Pipeline::with_capacity(commands.len());
        for command in commands {
            pipeline.add_command(command);
        }
        (pipeline, places)
    }

    fn script_command(&mut self, run: &Run<'_>) -> Cmd {
        let (source, digest) = run.script.source_and_digest();
        let is_loaded = self.loaded.iter().any(|&it| std::ptr::eq(it, run.script));
        self.loaded.extend((!is_loaded).then_some(run.script));

        let mut command = Cmd::with_capacity(3 + 10 * run.requests.len(), 64 + run.size);
        if is_loaded && run.requests.iter().all(|request| request.retry.is_none()) {
            command.arg("EVALSHA").arg(digest);
        } else {
            command.arg("EVAL").arg(source);
        }
        command.arg(run.requests.len());
        let keys = run.requests.iter().map(|request| request.key());
        for word in keys.chain(run.requests.iter().flat_map(|request| request.arguments())) {
            command.arg(word);
        }
        command
    }
}

fn plain_command(name: &str, request: &Request) -> Cmd {
    let (words, bytes) = (2 + request.arguments().count(), request.key().len() + request.size());
    let mut command = Cmd::with_capacity(words, name.len() + bytes);
    command.arg(name).arg(request.key());
    for argument in request.arguments() {
        command.arg(argument);
    }
    command
}

/// Gives `request` its reply out of the pipeline's `values`, which `server` sent.
pub(super) fn unpack(
    request: &mut Request,
    place: ReplyAt,
    values: &mut [Value],
    (server, time): (&Location, ServerTime),
) {
    let value = match place {
        ReplyAt::Own { command } => values.get_mut(command).map(std::mem::take),
        ReplyAt::Shared { command } => values.get_mut(command).map(share),
        ReplyAt::InScript { command, index } => match values.get_mut(command) {
            Some(Value::Array(replies)) => replies.get_mut(index).map(std::mem::take),
            other => other.filter(|it| matches!(it, Value::ServerError(_))).cloned(),
        },
    };
    request.retry = None;
    let value = match value {
        Some(Value::ServerError(error)) => {
            request.retry = retry_for(&error, server).map(Box::new);
            Err(classify(&error))
        }
        value => value.ok_or(RedisFault::Unexpected),
    };
    if let (Some(size), Ok(value)) = (&request.reply_size, &value) {
        size.record(if let Value::BulkString(bytes) = value { bytes.len() } else { 0 });
    }
    request.reply = Reply { value, time };
}

/// A copy of a shared reply. A string becomes its digest first, and so copies for free.
fn share(value: &mut Value) -> Value {
    if let Value::BulkString(bytes) = value {
        *value = Value::Int(xxh3_64(bytes).cast_signed());
    }
    value.clone()
}

#[cold]
fn retry_for(error: &ServerError, server: &Location) -> Option<Retry> {
    // A redirect's details are `SLOT HOST:PORT`.
    let target = || {
        let (host, port) = error.details()?.split(' ').nth(1)?.rsplit_once(':')?;
        server.neighbour(host, port.parse().ok()?)
    };
    match error.code() {
        "MOVED" => target().map(Retry::Moved),
        "ASK" => target().map(Retry::Ask),
        "TRYAGAIN" => Some(Retry::Soon),
        "NOSCRIPT" => Some(Retry::Now),
        _ => None,
    }
}
