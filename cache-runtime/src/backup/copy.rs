//! Copying values from one server to the other, off the callers' path.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::envelope::Provenance;
use crate::invalidation::Replaying;
use crate::store::{
    Claim, Claimed, Mode, ProcessId, Query, Server, Settlement, Store, View, Write, random_word,
};
use crate::tasks::Tasks;

/// Copies that wait or run at once. Further ones are left out, which costs a load at worst.
const MOST_COPIES: usize = 16_384;
const TASKS_AT_ONCE: usize = 128;
const COPY_FENCE: Duration = Duration::from_secs(10);

pub(super) struct Copier {
    tasks: Tasks,
    queue: Arc<Semaphore>,
    workers: Arc<Semaphore>,
}

impl Copier {
    pub(super) fn new(tasks: Tasks) -> Self {
        let [queue, workers] = [MOST_COPIES, TASKS_AT_ONCE].map(|n| Arc::new(Semaphore::new(n)));
        Self { tasks, queue, workers }
    }

    /// Copies the keys to the `target` server, which is the first of the pair.
    pub(super) fn copy_later(
        &self,
        keys: &[Query<'_>],
        target: Server,
        (to, from): (&Arc<Replaying>, &Arc<Replaying>),
    ) {
        let Ok(count @ 1..) = u32::try_from(keys.len()) else { return };
        let Ok(queued) = self.queue.clone().try_acquire_many_owned(count) else { return };
        let keys: Vec<_> = keys.iter().map(|it| (it.at.clone(), it.field)).collect();
        let (to, from, workers) = (to.clone(), from.clone(), self.workers.clone());
        self.tasks.keep(async move {
            let _permits = (queued, workers.acquire().await);
            if from.is_up() && to.is_up() {
                let keys: Vec<_> = keys.iter().map(|(at, field)| Query::new(at, *field)).collect();
                copy(&keys, &*from, &*to, target).await;
            }
        });
    }
}

async fn copy(keys: &[Query<'_>], from: &dyn Store, to: &dyn Store, target: Server) {
    let claim = |field| Claim {
        view: View { field, ..View::default() },
        process: ProcessId::NOBODY,
        number: random_word(),
        mode: Mode::Beside,
        lease: Duration::ZERO,
        fence_for: COPY_FENCE,
    };
    let claims: Vec<_> = keys.iter().map(|it| (it.at, claim(it.field))).collect();
    let claimed = to.claim(&claims).await;
    let reads = from.read(keys).await;

    let mut writes = Vec::new();
    for (((at, claim), claimed), read) in claims.iter().zip(claimed).zip(reads) {
        let (Ok(Claimed::Granted(mut grant)), Ok(read)) = (claimed, read) else { continue };
        let write = match (read.envelope.filter(|it| it.dependencies.is_none()), target) {
            (Some(envelope), Server::Backup) if envelope.provenance == Provenance::Copy => continue,
            (Some(mut envelope), _) => {
                envelope.provenance = Provenance::Copy;
                // It keeps its place in the order of loads, so it never replaces a later one.
                grant.revision = envelope.revision;
                let keep_for = envelope.keep_for(grant.time.local, at.variant.grace);
                Write::Fill { envelope, keep_for }
            }
            (None, Server::Backup) => Write::Remove,
            (None, Server::Primary) => continue,
        };
        writes.push((at, claim, grant, write));
    }
    let loads: Vec<_> = writes
        .iter()
        .map(|(at, claim, grant, write)| Settlement { at, claim, grant, write, replaces: false })
        .collect();
    to.settle(&loads).await;
}
