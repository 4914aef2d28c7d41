//! Further processes of the fleet: the test binary again, running only the current test.
//!
//! ```no_run
//! # use cache_tests::{Child, Parent};
//! # async fn test() {
//! if let Some(mut parent) = Parent::connect() {
//!     let number: u32 = parent.receive().await;
//!     return parent.send(&(number * 2));
//! }
//! let mut child = Child::spawn();
//! child.send(&21);
//! assert_eq!(child.receive::<u32>().await, 42);
//! # }
//! ```

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::{env, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::finishes;
use crate::process::Process;

const CHILD_VARIABLE: &str = "CACHE_TESTS_CHILD";
/// Tells messages from whatever else the test runner prints.
const MARK: &str = "@message ";

/// The parent's handle on a child. Dropping it kills the child.
pub struct Child {
    process: Process,
    input: ChildStdin,
    messages: UnboundedReceiver<String>,
}

impl Child {
    /// Starts a child. Call it on the test's own thread, whose name says which test this is.
    #[must_use]
    pub fn spawn() -> Self {
        Self::spawn_with(|_| {})
    }

    /// The same, after `prepare` has changed the command, to set a variable, say.
    pub fn spawn_with(prepare: impl FnOnce(&mut Command)) -> Self {
        assert!(env::var_os(CHILD_VARIABLE).is_none(), "begin the test with `Parent::connect()`");
        let mut command = Command::new(env::current_exe().expect("the test binary"));
        // Outside the test runner, the program simply starts again.
        if let Some(test) = thread::current().name().filter(|&name| name != "main") {
            command.args([test, "--exact", "--nocapture"]);
        }
        prepare(&mut command);
        Self::run(&mut command)
    }

    /// Starts another program, which begins with [`Parent::connect`].
    pub fn run(command: &mut Command) -> Self {
        command.env(CHILD_VARIABLE, "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(command);
        let input = process.child.stdin.take().expect("a pipe");
        let output = process.child.stdout.take().expect("a pipe");
        Self { process, input, messages: read_messages(output) }
    }

    /// Sends a message, as JSON.
    pub fn send(&mut self, message: &impl Serialize) {
        write_message(&mut self.input, message);
    }

    /// The child's next message. Panics if the child ends or hangs first.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> T {
        let message = finishes("the child", self.messages.recv()).await;
        parse(&message.expect("the child ended without a message"))
    }

    /// Sends a message and awaits the next one.
    pub async fn ask<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> T {
        self.send(message);
        self.receive().await
    }

    /// Stops the process.
    pub fn freeze(&self) {
        self.process.freeze();
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.process.thaw();
    }

    /// Kills the process, as a crash would.
    pub fn kill(self) {
        drop(self);
    }
}

/// A child's handle on its parent.
pub struct Parent {
    messages: UnboundedReceiver<String>,
}

impl Parent {
    /// `Some` in a child, and `None` in the test itself.
    #[must_use]
    pub fn connect() -> Option<Self> {
        env::var_os(CHILD_VARIABLE).map(|_| Self { messages: read_messages(std::io::stdin()) })
    }

    /// Sends a message, as JSON.
    pub fn send(&self, message: &impl Serialize) {
        write_message(&mut std::io::stdout().lock(), message);
    }

    /// The parent's next message. The process ends when the parent is gone.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> T {
        parse(&self.messages.recv().await.unwrap_or_else(|| std::process::exit(0)))
    }
}

fn write_message(to: &mut impl Write, message: &impl Serialize) {
    let line = format!("{MARK}{}\n", serde_json::to_string(message).expect("a message in JSON"));
    to.write_all(line.as_bytes()).and_then(|()| to.flush()).expect("the other process listens");
}

fn read_messages(from: impl std::io::Read + Send + 'static) -> UnboundedReceiver<String> {
    let (sender, receiver) = unbounded_channel();
    thread::spawn(move || {
        for line in BufReader::new(from).lines().map_while(Result::ok) {
            if let Some((_, message)) = line.split_once(MARK) {
                let _ = sender.send(message.to_owned());
            }
        }
    });
    receiver
}

fn parse<T: DeserializeOwned>(message: &str) -> T {
    serde_json::from_str(message).unwrap_or_else(|error| panic!("{error} in the message {message}"))
}
