//! Warming jobs, in paused time.

use std::time::Duration;

use cache_runtime::{Runtime, WarmingJobBuilder, cached, testing, warm};
use cache_tests::Logs;

use crate::flow::support::{pass, stats};

#[cached(entry = job_row_entry, ttl = "1h")]
async fn job_row(id: u64) -> u64 {
    id
}

fn job(runtime: &Runtime) -> WarmingJobBuilder {
    runtime.warming_job(|| async { _ = warm((0..10).map(job_row_entry)).await })
}

async fn call(runtime: &Runtime, ids: impl Iterator<Item = u64>) {
    for id in ids {
        runtime.scope(job_row(id)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_runs_at_start_and_on_its_schedule_until_it_is_stopped() {
    let runtime = testing::runtime();
    let job = job(&runtime).at_start().every(Duration::from_mins(1)).start().unwrap();
    job.first_run().await;
    assert_eq!((job.runs(), stats(&runtime, "job_row").entries), (1, 10));
    pass(150_000).await;
    assert_eq!((job.runs(), stats(&runtime, "job_row").loads), (3, 10));
    job.stop();
    pass(600_000).await;
    assert_eq!(job.runs(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_job_runs_when_the_hit_rate_falls_and_then_rests() {
    let runtime = testing::runtime();
    let job = job(&runtime).when_hit_rate_below("job_row", 0.8).start().unwrap();
    pass(1000).await;
    call(&runtime, (0..200).map(|call| 100 + call % 30)).await;
    pass(10_000).await;
    assert_eq!(job.runs(), 0, "85% were hits");

    call(&runtime, 200..299).await;
    pass(10_000).await;
    assert_eq!(job.runs(), 0, "99 calls are too few to judge");
    call(&runtime, 299..300).await;
    pass(10_000).await;
    assert_eq!(job.runs(), 1);

    call(&runtime, 300..500).await;
    pass(100_000).await;
    assert_eq!(job.runs(), 1, "those came during its rest");
    call(&runtime, 500..700).await;
    pass(10_000).await;
    assert_eq!(job.runs(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_job_survives_a_panic_and_ends_with_its_runtime() {
    let (runtime, logs) = (testing::runtime(), Logs::capture());
    let job = runtime.warming_job(|| async { panic!("the job panics on purpose") });
    let job = job.every(Duration::from_secs(1)).start().unwrap();
    pass(2500).await;
    assert_eq!((job.runs(), logs.containing(&["ERROR", "warming job panicked"]).len()), (2, 2));
    drop(runtime);
    pass(10_000).await;
    assert_eq!(job.runs(), 2);

    let runtime = testing::runtime();
    let late = self::job(&runtime).every(Duration::MAX).start().unwrap();
    pass(1000).await;
    runtime.shutdown().await;
    late.first_run().await;
    assert_eq!(late.runs(), 0);
}

#[tokio::test]
async fn an_impossible_job_is_refused() {
    let runtime = testing::runtime();
    for (job, problem) in [
        (job(&runtime), "it needs `at_start`"),
        (job(&runtime).every(Duration::ZERO), "`warming_job.every`: must be above zero"),
        (job(&runtime).when_hit_rate_below("job_row", 80.0), "at most 1"),
        (job(&runtime).when_hit_rate_below("job_rwo", 0.8), "did you mean `job_row`"),
    ] {
        let error = job.start().unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
