//! Runs `cachectl`.

use std::path::PathBuf;
use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::finishes;

/// The program, with the arguments that say where the fleet is.
#[derive(Clone)]
pub struct Cachectl(Vec<String>);

/// What one run has printed.
#[derive(Debug)]
pub struct Printed {
    /// The exit code.
    pub code: i32,
    /// Standard output.
    pub out: String,
    /// Standard error.
    pub errors: String,
}

impl Cachectl {
    /// For the default namespace on this Redis.
    #[must_use]
    pub fn at(url: &str) -> Self {
        Self(vec!["--redis".into(), url.into()])
    }

    /// With further arguments for every run.
    #[must_use]
    pub fn with(&self, arguments: &[&str]) -> Self {
        Self(self.0.iter().cloned().chain(arguments.iter().map(|&it| it.into())).collect())
    }

    /// Cargo builds it for the tests of `cache-cli`, beside the directory of every test's program.
    #[must_use]
    pub fn program() -> PathBuf {
        let tests = std::env::current_exe().expect("a test's program");
        let program = tests.ancestors().nth(2).expect("cargo's layout").join("cachectl");
        assert!(
            program.is_file(),
            "cachectl is not built; use tests/run, or `cargo build -p cache-cli`"
        );
        program
    }

    /// A command with all three streams piped.
    #[must_use]
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(Self::program());
        command.env_clear().args(&self.0).args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs it to its end, with `input`.
    pub async fn feed(&self, arguments: &[&str], input: &[u8]) -> Printed {
        let mut child = self.command(arguments).spawn().expect("it starts");
        let mut stdin = child.stdin.take().expect("a pipe");
        let write = async move { _ = stdin.write_all(input).await };
        let ((), output) = tokio::join!(write, finishes("cachectl", child.wait_with_output()));
        let output = output.expect("it ends");
        let [out, errors] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).expect("text"));
        Printed { code: output.status.code().expect("no signal"), out, errors }
    }

    /// What a run that must succeed prints.
    pub async fn run(&self, arguments: &[&str]) -> String {
        let printed = self.feed(arguments, &[]).await;
        assert_eq!(printed.code, 0, "{arguments:?}: {printed:?}");
        printed.out
    }

    /// The same with `--json`.
    pub async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.with(&["--json"]).run(arguments).await)
            .expect("one JSON document")
    }

    /// All that a run that must fail prints.
    pub async fn failure(&self, arguments: &[&str]) -> String {
        let printed = self.feed(arguments, &[]).await;
        assert!(matches!(printed.code, 1 | 2), "{arguments:?}: {printed:?}");
        printed.out + &printed.errors
    }
}
