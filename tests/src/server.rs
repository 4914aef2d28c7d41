//! One real Redis server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use cache_runtime::Config;
use redis::{Connection, FromRedisValue, InfoDict, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use crate::process::Process;
use crate::wait::block_until;
use crate::{Certificates, Monitor, PATIENCE, Port, patient_config};

/// Names the server binary to test against.
const SERVER_VARIABLE: &str = "REDIS_SERVER";

/// A server on a loopback port and a unix socket. Dropping it kills it.
///
/// The methods block. They log in as a user of their own, so they work whatever a test does to
/// the default user.
pub struct Redis {
    process: Option<Process>,
    port: Port,
    directory: TempDir,
    arguments: &'static [&'static str],
}

impl Redis {
    /// Starts an empty server that saves nothing.
    #[must_use]
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts one with further lines of `redis.conf`, such as `"maxmemory 2mb"`.
    #[must_use]
    pub fn start_with(lines: &[&str]) -> Self {
        Self::start_on(Port::reserve(), lines)
    }

    /// Starts one that speaks only TLS on its port, and demands a client certificate unless
    /// `lines` say `tls-auth-clients no`.
    #[must_use]
    pub fn start_tls(certificates: &Certificates, lines: &[&str]) -> Self {
        let port = Port::reserve();
        let tls = format!("port 0\ntls-port {}\n{}", port.number(), certificates.server_lines());
        Self::start_on(port, &[&[tls.as_str()], lines].concat())
    }

    fn start_on(port: Port, lines: &[&str]) -> Self {
        let data = "save \"\"\nrepl-diskless-sync-delay 0";
        Self::launch(port, &[&[data], lines].concat(), &[])
    }

    pub(crate) fn launch(port: Port, lines: &[&str], arguments: &'static [&'static str]) -> Self {
        let directory = TempDir::with_prefix("redis-").expect("a temporary directory");
        let mut redis = Self { process: None, port, directory, arguments };
        let config = format!(
            "bind 127.0.0.1\nport {}\nunixsocket \"{}\"\nlogfile log\n\
             user harness on >harness ~* &* +@all\n{}\n",
            redis.port(),
            redis.socket().display(),
            lines.join("\n"),
        );
        fs::write(redis.directory.path().join("redis.conf"), config).expect("a writable directory");
        redis.restart();
        redis
    }

    /// The TCP port.
    #[must_use]
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:PORT`, as log lines and errors show it.
    #[must_use]
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// `redis://127.0.0.1:PORT`.
    #[must_use]
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// The path of the unix socket.
    #[must_use]
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    /// [`patient_config`] for this server.
    #[must_use]
    pub fn config(&self) -> Config {
        patient_config(self.url())
    }

    /// Kills the server, as a crash would.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Whether it has not been killed.
    #[must_use]
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Kills the server if it runs, and starts it on the same port. It comes back empty, or with
    /// the data of its last `SAVE`.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(binary());
        command.arg(self.directory.path().join("redis.conf")).args(self.arguments);
        command.current_dir(self.directory.path()).stdin(Stdio::null());
        self.process = Some(Process::spawn(&mut command));
        if block_until(|| self.try_run::<()>(&["PING"]).ok()).is_none() {
            let log = fs::read_to_string(self.directory.path().join("log"));
            panic!("the server did not start:\n{}", log.unwrap_or_default());
        }
    }

    /// Stops the process. Its sockets stay open and silent.
    pub fn freeze(&self) {
        self.process.as_ref().expect("a running server").freeze();
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) {
        self.process.as_ref().expect("a running server").thaw();
    }

    /// Runs a command, such as `&["CONFIG", "SET", "maxmemory", "1"]`, and panics if it fails.
    #[track_caller]
    pub fn run(&self, words: &[&str]) {
        self.query::<redis::Value>(words);
    }

    /// Runs a command and gives its reply. `words` may be a slice or a tuple.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> T {
        self.try_run(words).expect("the command succeeds")
    }

    /// Runs a command that may fail. It is sent once more if the server drops the connection.
    ///
    /// # Errors
    /// The server's error, or that it cannot be reached.
    pub fn try_run<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        let attempt = || redis::Cmd::new().arg(&words).query(&mut self.connect()?);
        // A sentinel kills every client of a server whose role it changes, this one too.
        attempt()
            .or_else(|error| if error.is_connection_dropped() { attempt() } else { Err(error) })
    }

    /// A connection with every permission.
    ///
    /// # Errors
    /// The server cannot be reached.
    pub fn connect(&self) -> RedisResult<Connection> {
        let url = format!("unix://{}?user=harness&pass=harness", self.socket().display());
        let info = redis::IntoConnectionInfo::into_connection_info(url)?;
        let quiet = info.redis_settings().clone().set_skip_set_lib_name();
        let client = redis::Client::open(info.set_redis_settings(quiet))?;
        let connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// The keys of database 0, sorted.
    #[must_use]
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", "*"]);
        keys.sort();
        keys
    }

    /// A field of `INFO`, such as `connected_clients`.
    #[must_use]
    pub fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.try_run::<InfoDict>("INFO").ok()?.get(field)
    }

    /// How often each command has run since the start or `CONFIG RESETSTAT`, by its lower-case
    /// name. This counts heartbeats and the commands inside scripts; [`Self::monitor`] does not.
    #[must_use]
    pub fn command_counts(&self) -> BTreeMap<String, u64> {
        let stats: String = self.query(&["INFO", "commandstats"]);
        let count = |line: &str| {
            let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
            Some((name.to_owned(), rest.split(',').next()?.parse().ok()?))
        };
        stats.lines().filter_map(count).collect()
    }

    /// Starts to record the commands that clients send.
    #[must_use]
    pub fn monitor(&self) -> Monitor {
        Monitor::start(self)
    }
}

fn binary() -> PathBuf {
    let on_path = |name| {
        env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|it| it.is_file())
    };
    let chosen = env::var_os(SERVER_VARIABLE).filter(|it| !it.is_empty()).map(PathBuf::from);
    chosen.or_else(|| on_path("redis-server")).or_else(|| on_path("valkey-server")).unwrap_or_else(
        || {
            panic!(
                "install redis-server or valkey-server (tests/run does), or set {SERVER_VARIABLE}"
            )
        },
    )
}
