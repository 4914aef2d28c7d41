//! A process that cannot outlive the test that started it.

use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::block_until;

/// Kills the process in `$0` when its input closes, which happens however the test process ends.
const WATCHDOG: &str = r#"trap '' INT TERM HUP; read -r _; kill -9 "$0""#;

/// Any program, killed when this is dropped or the test process ends.
pub struct Process {
    pub(crate) child: Child,
    watchdog: Child,
}

impl Process {
    /// Starts the program.
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("sh starts");
        Self { child, watchdog }
    }

    pub(crate) fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub(crate) fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends `SIGTERM`, and blocks until the program has ended.
    pub fn terminate(&mut self) -> ExitStatus {
        self.stop(Signal::TERM).expect("the process ends")
    }

    pub(crate) fn stop(&mut self, signal: Signal) -> Option<ExitStatus> {
        if self.status().is_none() {
            self.signal(signal);
        }
        block_until(|| self.status())
    }

    /// How the program ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok()??;
        // The id is free now, and may come to name another process.
        let _ = self.watchdog.kill();
        Some(status)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process takes a signal");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog goes first, while the id that it holds is still our child's.
        for process in [&mut self.watchdog, &mut self.child] {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
