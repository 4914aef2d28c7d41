//! A master that sentinels watch, through failovers.

use cache_runtime::{RedisState, RedisTarget};
use cache_tests::{Redis, Sentinels, eventually, patient_config};

use super::{Member, SECRET, assert_says, refusal, sharing_works, write};

#[tokio::test]
async fn an_invalidation_that_a_crashed_master_took_is_replayed() {
    let mut deployment = Sentinels::start().await;
    let (a, b) = Member::pair(patient_config(deployment.target())).await;
    a.remote("lost").await;
    a.remote("kept").await;
    let [master, replica] = &deployment.servers[..] else { unreachable!() };
    let offset = |server: &Redis| server.info::<u64>("master_repl_offset");
    let written = offset(master);
    eventually("the replica has the values", async || offset(replica) >= written).await;
    // The replica cannot log in again, so it misses what follows.
    replica.run(&["CONFIG", "SET", "masterauth", "wrong"]);
    master.run(&["CLIENT", "KILL", "TYPE", "replica"]);
    write([&a, &b], 1);
    a.invalidate_remote("lost").await.unwrap();
    deployment.servers[0].kill();

    eventually("the new master has the invalidation", async || {
        !deployment.servers[1].keys().iter().any(|name| name.contains("lost"))
    })
    .await;
    sharing_works(&a, &b).await;
    write([&a, &b], 1);
    assert_eq!([b.remote("lost").await, b.remote("kept").await], [1, 0]);
}

#[tokio::test]
async fn a_planned_failover_is_followed_while_the_old_master_still_takes_writes() {
    let mut deployment = Sentinels::start_with_password(SECRET).await;
    let target = deployment.target().password(SECRET).database_number(2);
    let (a, b) = Member::pair(patient_config(target)).await;
    sharing_works(&a, &b).await;
    deployment.sentinels[2].kill();
    // Now the old master can neither be demoted nor drop its clients: only the event tells.
    deployment.servers[0].run(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client"]);
    deployment.fail_over().await;
    let listeners = |server: &Redis| server.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "cache*"]);
    eventually("both have moved", async || listeners(&deployment.servers[0]).is_empty()).await;
    assert_eq!(deployment.servers[0].info("role"), Some("master".to_owned()));
    sharing_works(&a, &b).await;
    assert!(deployment.servers[1].info::<String>("db2").is_some());
}

#[tokio::test]
async fn the_master_is_used_while_no_sentinel_answers() {
    let mut deployment = Sentinels::start().await;
    let wrong_name = RedisTarget::sentinel(deployment.urls(), "typo");
    assert_says(&refusal(patient_config(wrong_name).require_redis(false)).await, "`typo`");
    assert_says(&refusal(deployment.sentinels[0].config()).await, "{ sentinel = ");

    deployment.sentinels[0].freeze();
    let (a, b) = Member::pair(patient_config(deployment.target())).await;
    deployment.sentinels.iter_mut().for_each(Redis::kill);
    sharing_works(&a, &b).await;

    let late = Member::join(patient_config(deployment.target()).require_redis(false)).await;
    assert_eq!(late.runtime.health().redis, RedisState::Down);
    deployment.sentinels[1].restart();
    sharing_works(&a, &late).await;
}
