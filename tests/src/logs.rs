//! Captures what the whole process logs, on any thread.

use std::io;
use std::sync::{Arc, Mutex, Once, Weak};

type Lines = Mutex<Vec<String>>;

static CAPTURES: Mutex<Vec<Weak<Lines>>> = Mutex::new(Vec::new());

/// The lines logged since [`Logs::capture`], down to the debug level.
///
/// Tests that run at the same time log here too, so look for something of your own, such as a
/// server's address or a function's name.
pub struct Logs(Arc<Lines>);

impl Logs {
    /// Starts to capture. The first call installs the global subscriber.
    #[must_use]
    pub fn capture() -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let format = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
            format.without_time().with_writer(|| Sink).init();
        });
        let lines = Arc::default();
        CAPTURES.lock().expect("no panic under the lock").push(Arc::downgrade(&lines));
        Self(lines)
    }

    /// The lines that hold all of `texts`. A line starts with its level, such as `WARN`.
    #[must_use]
    pub fn containing(&self, texts: &[&str]) -> Vec<String> {
        let lines = self.0.lock().expect("no panic under the lock");
        lines.iter().filter(|line| texts.iter().all(|text| line.contains(text))).cloned().collect()
    }
}

struct Sink;

impl io::Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut captures = CAPTURES.lock().expect("no panic under the lock");
        captures.retain(|capture| capture.strong_count() > 0);
        for lines in captures.iter().filter_map(Weak::upgrade) {
            let line = String::from_utf8_lossy(line).trim().to_owned();
            lines.lock().expect("no panic under the lock").push(line);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
