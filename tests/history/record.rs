//! The history: what each worker writes down, on a clock that all processes of the host share.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::ops::{Add, Sub};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::origin::{Broken, LoadId, Revision, Row};
use crate::subjects::Item;

/// A step that needs no origin and takes longer than this has met a stall.
const STALL: Duration = Duration::from_millis(30);
const FACTS: &str = "facts";
const CALLS: &str = "calls";

/// Microseconds on the host's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        Self(0) + Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap()
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub began: Time,
    pub ended: Time,
}

impl Span {
    pub fn until_now(began: Time) -> Self {
        Self { began, ended: Time::now() }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.began <= other.ended && other.began <= self.ended
    }
}

/// One life of one application process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process(pub u16);

/// A call, `peek` or `refresh`, and what it got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub process: Process,
    pub item: Item,
    pub span: Span,
    /// The origin's revision when it began.
    pub revision: Revision,
    pub answer: Result<Option<Row>, Broken>,
    /// Whether `peek` said that the value is fresh.
    pub called_fresh: bool,
}

/// A run of a body, or a `set`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Load {
    pub id: LoadId,
    pub item: Item,
    pub revision: Revision,
    /// Ends at [`Time::NEVER`] until its end is recorded.
    pub span: Span,
    pub finds: Finds,
    pub is_set: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finds {
    Row,
    Nothing,
    Error,
}

/// A write to the origin, and the invalidation that followed it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Change {
    pub process: Process,
    pub scope: Scope,
    pub effect: Effect,
    pub revision: Revision,
    pub span: Span,
    pub receipt: Receipt,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Scope {
    Item(Item),
    Tag(u8),
    Function(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    Drop,
    Expire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Receipt {
    /// Redis had it when it returned.
    Taken,
    /// It returned `Err`, or has no result to tell by and left invalidations pending.
    Owed,
}

/// All that calls are judged by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fact {
    LoadBegan(Load),
    LoadEnded(LoadId, Time),
    /// Its body was dropped before it returned.
    LoadDropped(LoadId, Time),
    /// The load made this call, and so its value depends on the answer.
    Used(LoadId, Call),
    Changed(Change),
    /// A caller left before its answer, perhaps with the lease.
    Abandoned(Item, Span),
    /// A thread or a server did not get to run.
    Stalled(Span),
    /// The process had no invalidation pending.
    Drained(Process, Time),
    /// Its `shutdown` returned, with this many invalidations not delivered.
    ShutDown(Process, usize, Time),
    /// The process logged that a Redis is unavailable.
    Lost(Process, String, Time),
    /// The process logged that it is back.
    Regained(Process, String, Time),
    /// An operation hung or panicked.
    Failed(Process, String),
}

/// One process's part of the history.
pub struct Recorder {
    /// Unbuffered: a killed process's loads live on in Redis, so they must be on record.
    facts: Mutex<File>,
    calls: Mutex<BufWriter<File>>,
}

impl Recorder {
    pub fn create(directory: &Path, process: Process) -> Self {
        let create = |kind| File::create(directory.join(format!("{}.{kind}", process.0))).unwrap();
        Self { facts: create(FACTS).into(), calls: BufWriter::new(create(CALLS)).into() }
    }

    pub fn fact(&self, fact: &Fact) {
        let bytes = rmp_serde::to_vec(fact).unwrap();
        self.facts.lock().unwrap().write_all(&bytes).unwrap();
    }

    /// Notes a stall if something that was due at `due` has only now happened.
    pub fn if_stalled(&self, due: Time) {
        if Time::now().since(due) > STALL {
            self.fact(&Fact::Stalled(Span::until_now(due)));
        }
    }

    pub fn call(&self, call: &Call) {
        rmp_serde::encode::write(&mut *self.calls.lock().unwrap(), call).unwrap();
    }

    pub fn flush(&self) {
        self.calls.lock().unwrap().flush().unwrap();
    }
}

pub fn facts(directory: &Path) -> impl Iterator<Item = Fact> {
    read(directory, FACTS)
}

pub fn calls(directory: &Path) -> impl Iterator<Item = Call> {
    read(directory, CALLS)
}

/// A killed process's file may end in the middle of a record.
fn read<T: DeserializeOwned>(directory: &Path, kind: &str) -> impl Iterator<Item = T> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(move |path| path.extension().is_some_and(|it| it == kind)).flat_map(|path| {
        let mut file = BufReader::new(File::open(path).unwrap());
        std::iter::from_fn(move || rmp_serde::from_read(&mut file).ok())
    })
}
