//! Records the commands that clients send to a server.

use redis::Connection;

use crate::Redis;

const MARK: &str = "end-of-recording";
/// Heartbeats and logins.
const UPKEEP: [&str; 6] = ["PING", "TIME", "AUTH", "SELECT", "INFO", "HELLO"];
/// The keys that timers use: hot-key rankings, the count of the processes that share a rate, the
/// catalog and the switches.
const TIMED: [&str; 4] = [":h/", ":a/", ":i/\"", ":s/\""];

/// A running `MONITOR`.
pub struct Monitor {
    feed: Connection,
    marker: Connection,
}

impl Monitor {
    pub(crate) fn start(redis: &Redis) -> Self {
        let [mut feed, marker] = [(); 2].map(|()| redis.connect().expect("a running server"));
        redis::cmd("MONITOR").exec(&mut feed).expect("MONITOR starts");
        Self { feed, marker }
    }

    /// The names of the commands since the last look, in order, without heartbeats, timers, logins,
    /// the harness's own commands and those inside scripts.
    pub fn commands(&mut self) -> Vec<String> {
        let name = |line: &str| line.split('"').nth(1).unwrap_or_default().to_uppercase();
        let lines = self.lines();
        let untimed = lines.iter().filter(|line| !TIMED.iter().any(|key| line.contains(key)));
        untimed.map(|it| name(it)).filter(|it| !UPKEEP.contains(&it.as_str())).collect()
    }

    /// Each command that came over TCP since the last look, with its quoted arguments.
    pub fn lines(&mut self) -> Vec<String> {
        redis::cmd("ECHO").arg(MARK).exec(&mut self.marker).expect("a running server");
        let mut lines = Vec::new();
        loop {
            let reply = self.feed.recv_response().expect("a running server");
            let line: String = redis::from_redis_value(reply).expect("a line of text");
            let (client, command) = line.split_once("] ").expect("a client and a command");
            if command.contains(MARK) {
                return lines;
            }
            if client.contains("127.0.0.1") {
                lines.push(command.into());
            }
        }
    }
}
