//! A runtime that works on the test's own thread, with a count of the bytes that it holds.

use std::time::Duration;

use cache_runtime::{Config, LocalConfig, Runtime, testing};

pub const MIB: usize = 1 << 20;

pub struct Heap {
    tokio: tokio::runtime::Runtime,
    pub runtime: Runtime,
    held: i64,
    peak: i64,
}

impl Heap {
    /// Time is paused.
    pub fn within(total_bytes: usize) -> Self {
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        let tokio = tokio.enable_all().start_paused(true).build().unwrap();
        let config = Config::default().local(LocalConfig::default().total_bytes(total_bytes));
        let runtime = tokio.block_on(async { testing::runtime_with(config) });
        Self { tokio, runtime, held: 0, peak: 0 }
    }

    pub fn run(&mut self, work: impl Future<Output = ()>) {
        let counted = allocation_counter::measure(|| self.tokio.block_on(self.runtime.scope(work)));
        self.peak = self.peak.max(self.held + i64::try_from(counted.bytes_max).unwrap());
        self.held += counted.bytes_current;
    }

    pub fn pass(&mut self, seconds: u64) {
        self.run(async { tokio::time::sleep(Duration::from_secs(seconds)).await });
    }

    /// The bytes that its runs have allocated and not freed.
    pub fn held(&self) -> usize {
        self.held.try_into().unwrap_or(0)
    }

    pub fn peak(&self) -> usize {
        self.peak.try_into().unwrap_or(0)
    }
}
