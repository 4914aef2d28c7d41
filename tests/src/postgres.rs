//! One real PostgreSQL server.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::Port;
use crate::process::Process;
use crate::wait::block_until;

/// A server on a loopback port, with an empty database. Dropping it stops it. The methods block.
///
/// The variable `POSTGRES_BIN` names the directory of its programs; the default is the `PATH`.
pub struct Postgres {
    process: Process,
    port: Port,
    _directory: TempDir,
}

impl Postgres {
    /// Starts a server that counts its statements in `pg_stat_statements`.
    #[must_use]
    pub fn start() -> Self {
        let directory = TempDir::with_prefix("postgres-").expect("a temporary directory");
        let (data, log) = (directory.path().join("data"), directory.path().join("log"));
        // PostgreSQL refuses to run as root.
        let owner = geteuid().is_root().then(|| (id_of_nobody("-u"), id_of_nobody("-g")));
        let as_owner = |name| {
            let mut command = Command::new(program(name));
            command.current_dir(directory.path()).stdin(Stdio::null()).arg("-D").arg(&data);
            if let Some((user, group)) = owner {
                command.uid(user).gid(group);
            }
            command
        };
        if let Some((user, group)) = owner {
            chown(directory.path(), Some(user), Some(group))
                .expect("root may give a directory away");
        }
        let options = "--username=postgres --auth=trust --encoding=UTF8 --no-locale --no-sync";
        output(as_owner("initdb").args(options.split(' ')));

        let port = Port::reserve();
        let process = Process::spawn(
            as_owner("postgres")
                .args(["-h", "127.0.0.1", "-p", &port.number().to_string(), "-k", ""])
                .args(["--fsync=off", "--shared_preload_libraries=pg_stat_statements"])
                .stderr(fs::File::create(&log).expect("a writable directory")),
        );
        let postgres = Self { process, port, _directory: directory };
        let mut prepare = postgres.psql("create extension pg_stat_statements");
        let started = block_until(|| prepare.output().ok().filter(|it| it.status.success()));
        assert!(started.is_some(), "{}", fs::read_to_string(log).unwrap_or_default());
        postgres
    }

    /// `postgres://postgres@127.0.0.1:PORT/postgres`.
    #[must_use]
    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.port.address())
    }

    /// Runs statements, and panics if they fail.
    pub fn run(&self, sql: &str) {
        output(&mut self.psql(sql));
    }

    /// Runs a query whose result is one number.
    #[must_use]
    pub fn number(&self, sql: &str) -> u64 {
        output(&mut self.psql(sql)).parse().expect("a number")
    }

    /// How often the statements that match a `like` pattern have run, by the server's own count.
    #[must_use]
    pub fn calls(&self, pattern: &str) -> u64 {
        let pattern = pattern.replace('\'', "''");
        self.number(&format!(
            "select coalesce(sum(calls), 0) from pg_stat_statements where query like '{pattern}'"
        ))
    }

    fn psql(&self, sql: &str) -> Command {
        let mut command = Command::new(program("psql"));
        command.args(["--no-psqlrc", "--no-align", "--tuples-only", "-c", sql]).arg(self.url());
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Unlike a kill, this ends the server's children and frees its shared memory.
        self.process.stop(Signal::QUIT);
    }
}

fn program(name: &str) -> PathBuf {
    Path::new(&env::var_os("POSTGRES_BIN").unwrap_or_default()).join(name)
}

fn id_of_nobody(which: &str) -> u32 {
    output(Command::new("id").args([which, "nobody"])).parse().expect("a numeric id")
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| {
        panic!(
            "{command:?}: {error}; install PostgreSQL and set POSTGRES_BIN (tests/run does both)"
        )
    });
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
