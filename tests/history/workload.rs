//! What a worker does, and how it writes that down.
//!
//! Constant writes would hide a lost invalidation behind the next one. So the whole fleet writes
//! and reads a few items furiously for one beat, and afterwards only reads them for some seconds.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cache_runtime::{Error, runtime, transaction};
use fastrand::Rng;
use futures_util::FutureExt;
use tokio::time::timeout;

use crate::origin::{Answer, Origin, Revision};
use crate::record::{Call, Change, Effect, Fact, Finds, Receipt, Scope, Span, Time};
use crate::subjects::{Item, SUBJECTS, Strategy, TAGS};

const BEAT: Duration = Duration::from_millis(150);
const ITEMS_PER_BEAT: usize = 4;
/// How many beats back a read may look for an item that was written.
const RECENT_BEATS: u64 = 30;
/// Longer than every fault and `takeover_after` together.
const HANG: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Call(Item),
    /// A call that is dropped after this long.
    Abandon(Item, Duration),
    Peek(Item),
    Invalidate(Item),
    InvalidateInTransaction(Item),
    Expire(Item),
    Set(Item, Finds),
    Refresh(Item),
    InvalidateTag(u8),
    Clear(u8),
}

/// The fleet's one schedule of beats.
#[derive(Clone, Copy)]
pub struct Rhythm {
    pub seed: u64,
    pub began: Time,
}

impl Rhythm {
    /// The items of the beat that was `back` beats ago, and a percentile that picks its writes.
    fn beat(self, back: u64) -> ([Item; ITEMS_PER_BEAT], u8) {
        let beat = Time::now().since(self.began).as_micros() / BEAT.as_micros();
        let beat = u64::try_from(beat).unwrap().saturating_sub(back);
        let mut random = Rng::with_seed(self.seed ^ Rng::with_seed(beat).u64(..));
        (std::array::from_fn(|_| Item::random(&mut random)), random.u8(..100))
    }

    pub fn read(self, random: &mut Rng) -> Operation {
        let item = self.item_to_read(random);
        match random.u8(..100) {
            0 => Operation::Abandon(item, Duration::from_millis(random.u64(..5))),
            1..6 => Operation::Peek(item),
            _ => Operation::Call(item),
        }
    }

    /// A read that writes nothing to Redis, even on a miss.
    pub fn peek(self, random: &mut Rng) -> Operation {
        loop {
            let item = self.item_to_read(random);
            // Reading a pinned value renews its expiry.
            if item.subject().strategy != Strategy::NeverExpire {
                return Operation::Peek(item);
            }
        }
    }

    fn item_to_read(self, random: &mut Rng) -> Item {
        let item = match random.u8(..4) {
            0 => Item::random(random),
            1 => self.beat(random.u64(..RECENT_BEATS)).0[random.usize(..ITEMS_PER_BEAT)],
            _ => self.beat(0).0[random.usize(..ITEMS_PER_BEAT)],
        };
        item.or_dependant(random)
    }

    pub fn write(self, random: &mut Rng) -> Operation {
        let (items, kind) = self.beat(0);
        let item = items[random.usize(..ITEMS_PER_BEAT)];
        match (kind, random.u8(..20)) {
            (0..10, _) => Operation::InvalidateTag(items[0].key % TAGS),
            (10..20, _) => Operation::Clear(items[0].function),
            (20..35, _) | (_, 0..2) => Operation::Expire(item),
            (_, 2..6) => Operation::Set(item, Finds::Row),
            (_, 6) => Operation::Set(item, Finds::Nothing),
            (_, 7..10) => Operation::Refresh(item),
            (_, 10..12) => Operation::InvalidateInTransaction(item),
            _ => Operation::Invalidate(item),
        }
    }
}

impl Operation {
    pub async fn perform(self, origin: &Arc<Origin>) {
        let failure = match timeout(HANG, AssertUnwindSafe(self.run(origin)).catch_unwind()).await {
            Ok(Ok(())) => return,
            Ok(Err(_)) => "panicked",
            Err(_) => "hung",
        };
        origin.recorder.fact(&Fact::Failed(origin.process, format!("{self:?} {failure}")));
    }

    async fn run(self, origin: &Arc<Origin>) {
        let step = Step { origin, began: Time::now(), revision: origin.revision() };
        match self {
            Self::Call(item) => step.answered(item, item.entry(origin).call().await, false),
            Self::Abandon(item, after) => match timeout(after, item.entry(origin).call()).await {
                Ok(answer) => step.answered(item, answer, false),
                Err(_) => origin.recorder.fact(&Fact::Abandoned(item, Span::until_now(step.began))),
            },
            Self::Peek(item) => {
                if let Some(found) = item.entry(origin).peek().await {
                    step.answered(item, Ok(found.value), !found.stale);
                }
                origin.recorder.if_stalled(step.began);
            }
            _ => {
                // Straight after a write is when its own process must not get the old value.
                if let Some(item) = self.write(Step { revision: origin.write(), ..step }).await {
                    let item = item.or_dependant(&mut Rng::with_seed(step.revision.0));
                    Box::pin(Self::Call(item).run(origin)).await;
                }
            }
        }
    }

    /// Returns the item, if it wrote just one.
    async fn write(self, step: Step<'_>) -> Option<Item> {
        let origin = step.origin;
        let (scope, receipt) = match self {
            Self::Invalidate(item) => {
                (Scope::Item(item), receipt(&item.entry(origin).invalidate().await))
            }
            Self::InvalidateInTransaction(item) => {
                transaction(item.entry(origin).invalidate()).await.unwrap();
                (Scope::Item(item), receipt_by_health())
            }
            Self::Expire(item) => (Scope::Item(item), receipt(&item.entry(origin).expire().await)),
            Self::Set(item, finds) => {
                let load = origin.begin(item, step.revision, finds, true);
                let sent = item.entry(origin).set(load.answer()).await;
                origin.end(&load);
                (Scope::Item(item), receipt(&sent))
            }
            Self::Refresh(item) => {
                let answer = item.entry(origin).refresh().await;
                step.answered(item, answer, false);
                answer.ok()?;
                (Scope::Item(item), receipt_by_health())
            }
            Self::InvalidateTag(tag) => {
                (Scope::Tag(tag), receipt(&runtime().invalidate_tag(tag).await))
            }
            Self::Clear(function) => {
                let sent = runtime().clear(SUBJECTS[usize::from(function)].name).await;
                (Scope::Function(function), receipt(&sent))
            }
            Self::Call(_) | Self::Abandon(..) | Self::Peek(_) => unreachable!("not a write"),
        };
        origin.recorder.fact(&Fact::Changed(Change {
            process: origin.process,
            scope,
            effect: if matches!(self, Self::Expire(_)) { Effect::Expire } else { Effect::Drop },
            revision: step.revision,
            span: Span::until_now(step.began),
            receipt,
        }));
        if let Scope::Item(item) = scope { Some(item) } else { None }
    }
}

/// The start of an operation.
#[derive(Clone, Copy)]
struct Step<'a> {
    origin: &'a Arc<Origin>,
    began: Time,
    revision: Revision,
}

impl Step<'_> {
    fn answered(self, item: Item, answer: Answer, called_fresh: bool) {
        let Self { origin, began, revision } = self;
        let (process, span) = (origin.process, Span::until_now(began));
        origin.recorder.call(&Call { process, item, span, revision, answer, called_fresh });
    }
}

fn receipt(sent: &Result<(), Error>) -> Receipt {
    match sent {
        Ok(()) => Receipt::Taken,
        Err(Error::Redis(_)) => Receipt::Owed,
        Err(other) => panic!("only Redis may fail an invalidation: {other}"),
    }
}

fn receipt_by_health() -> Receipt {
    if runtime().health().pending_invalidations == 0 { Receipt::Taken } else { Receipt::Owed }
}
