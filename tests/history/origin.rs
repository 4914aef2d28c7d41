//! The database that the fleet shares. Each write appends a byte to a file, whose length is
//! therefore the revision; a load returns the revision that it saw.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::record::{Call, Fact, Finds, Load, Process, Recorder, Span, Time};
use crate::subjects::{Item, TAGS};

pub type Answer = Result<Option<Row>, Broken>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoadId(pub Process, pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub item: Item,
    pub revision: Revision,
    pub load: LoadId,
}

impl Row {
    /// For `tags_from`. It is not the same in each load.
    pub fn tag(self) -> u8 {
        (self.item.key + u8::from(self.load.1 % 2 == 1)) % TAGS
    }
}

/// The error of a load that was meant to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broken(pub LoadId);

impl Load {
    pub fn answer(&self) -> Answer {
        match self.finds {
            Finds::Row => Ok(Some(Row { item: self.item, revision: self.revision, load: self.id })),
            Finds::Nothing => Ok(None),
            Finds::Error => Err(Broken(self.id)),
        }
    }
}

/// One process's connection to the origin.
pub struct Origin {
    pub process: Process,
    pub recorder: Recorder,
    log: Mutex<File>,
    loads: AtomicU32,
    random: Mutex<fastrand::Rng>,
}

impl Origin {
    pub fn open(directory: &Path, process: Process, random: fastrand::Rng) -> Arc<Self> {
        let log = File::options().create(true).append(true).open(directory.join("origin")).unwrap();
        let recorder = Recorder::create(directory, process);
        Arc::new(Self {
            process,
            recorder,
            log: log.into(),
            loads: 0.into(),
            random: random.into(),
        })
    }

    pub fn revision(&self) -> Revision {
        Revision(self.log.lock().unwrap().metadata().unwrap().len())
    }

    pub fn write(&self) -> Revision {
        let mut log = self.log.lock().unwrap();
        log.write_all(b".").unwrap();
        Revision(log.stream_position().unwrap())
    }

    pub async fn load(self: &Arc<Self>, item: Item) -> Answer {
        Ok(self.load_all(&[item]).await?.pop())
    }

    /// Every cached function's body. It reads first and dawdles after, to invite a stale fill.
    pub async fn load_all(self: &Arc<Self>, items: &[Item]) -> Result<Vec<Row>, Broken> {
        let (loads, millis) = {
            let mut random = self.random.lock().unwrap();
            let is_broken = random.u8(..100) < 3;
            let mut finds = || match random.u8(..10) {
                _ if is_broken => Finds::Error,
                0 => Finds::Nothing,
                _ => Finds::Row,
            };
            let begin = |&item| self.begin(item, self.revision(), finds(), false);
            let loads: Vec<_> = items.iter().map(begin).collect();
            let longest = if random.u8(..10) == 0 { 120 } else { 12 };
            (loads, random.u64(..longest))
        };
        let unfinished: Vec<_> = loads.iter().map(|&load| Unfinished(self, load)).collect();
        join_all(loads.iter().filter_map(|load| Some(self.call_for(load.id, load.item.input()?))))
            .await;
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
        unfinished.into_iter().for_each(std::mem::forget);
        let rows = loads.iter().filter_map(|load| load.answer().transpose()).collect();
        // The cache dates the values in this same poll, however long the thread is kept off the
        // processor. On a one-thread runtime a new task runs only after that.
        let origin = self.clone();
        tokio::spawn(async move {
            for load in &loads {
                origin.end(load);
            }
        });
        rows
    }

    /// The load goes on whatever the answer, as one does that hides an error.
    async fn call_for(self: &Arc<Self>, load: LoadId, item: Item) {
        let (began, revision) = (Time::now(), self.revision());
        let answer = item.entry(self).call().await;
        let (process, span) = (self.process, Span::until_now(began));
        let call = Call { process, item, span, revision, answer, called_fresh: false };
        self.recorder.call(&call);
        self.recorder.fact(&Fact::Used(load, call));
    }

    pub fn begin(&self, item: Item, revision: Revision, finds: Finds, is_set: bool) -> Load {
        let id = LoadId(self.process, self.loads.fetch_add(1, Ordering::Relaxed));
        let span = Span { began: Time::now(), ended: Time::NEVER };
        let load = Load { id, item, revision, span, finds, is_set };
        self.recorder.fact(&Fact::LoadBegan(load));
        load
    }

    pub fn end(&self, load: &Load) {
        self.recorder.fact(&Fact::LoadEnded(load.id, Time::now()));
    }
}

struct Unfinished<'a>(&'a Origin, Load);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let Self(Origin { recorder, .. }, load) = self;
        recorder.fact(&Fact::LoadDropped(load.id, Time::now()));
        if let Some(input) = load.item.input() {
            recorder.fact(&Fact::Abandoned(input, Span::until_now(load.span.began)));
        }
    }
}
