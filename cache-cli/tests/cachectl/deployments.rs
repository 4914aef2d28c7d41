//! Clusters, sentinels, TLS and the backup.

use cache_runtime::RedisTarget;
use cache_tests::{
    Cachectl, Certificates, Cluster, Redis, Sentinels, assert_says, eventually, patient_config,
};

use super::Member;

async fn works(member: &Member, cachectl: &Cachectl) {
    for item in 0..30 {
        member.price(&item.to_string()).await;
    }
    assert_eq!(cachectl.run(&["keys", "price"]).await.lines().count(), 30);
    let memory = cachectl.json(&["memory"]).await;
    assert_eq!(
        (memory["functions"][0]["name"].as_str(), memory["functions"][0]["keys"].as_u64()),
        (Some("price"), Some(30))
    );
    assert_eq!(
        cachectl.json(&["show", "price", r#"[1, "7"]"#]).await["values"][0]["state"],
        "fresh"
    );
    assert_says(&cachectl.run(&["doctor"]).await, "1 process writes");
    member.sees_change_after("7", cachectl.run(&["invalidate", "price", r#"[1, "7"]"#])).await;
    member.sees_change_after("7", cachectl.run(&["disable", "price"])).await;
    eventually("it obeys", async || member.runtime.stats().function("price").unwrap().disabled)
        .await;
}

#[tokio::test]
async fn a_cluster_with_tls_is_recognized_from_any_node() {
    let certificates = Certificates::for_name("my.cache.example");
    let cluster = Cluster::start_tls(&certificates).await;
    let (url, ca) =
        (format!("rediss://{}", cluster.nodes[1].address()), certificates.file("ca.pem"));
    let target = RedisTarget::cluster([&url]).ca_file(&ca).tls_server_name("my.cache.example");
    let dead = cache_tests::Port::reserve();
    let cachectl = Cachectl::at(&format!("rediss://{},{url}", dead.address()));
    let cachectl = cachectl.with(&[
        "--ca-file",
        ca.to_str().unwrap(),
        "--tls-server-name",
        "my.cache.example",
    ]);
    works(&Member::join(patient_config(target)).await, &cachectl).await;
}

#[tokio::test]
async fn sentinels_are_recognized() {
    let deployment = Sentinels::start_with_password("hunter2").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hunter2\n").unwrap();
    let cachectl = Cachectl::at(&deployment.urls().join(","))
        .with(&["--password-file", file.path().to_str().unwrap()]);
    works(&Member::join(patient_config(deployment.target().password("hunter2"))).await, &cachectl)
        .await;
    assert_says(&cachectl.failure(&["functions", "--master", "other"]).await, "`other`");
}

#[tokio::test]
async fn another_database_and_namespace_behind_a_unix_socket() {
    let redis = Redis::start();
    let member =
        Member::join(patient_config(format!("{}/2", redis.url())).namespace("a[b]*/c")).await;
    let cachectl = Cachectl::at(&format!("unix://{}?db=2", redis.socket().display()));
    works(&member, &cachectl.with(&["--namespace", "a[b]*/c"])).await;
}

#[tokio::test]
async fn the_backup_is_found_and_must_take_each_invalidation() {
    let (mut primary, mut backup) = (Redis::start(), Redis::start());
    let member = Member::join(primary.config().backup(backup.url())).await;
    let cachectl = Cachectl::at(&primary.url()).with(&["--timeout", "2s"]);
    let (hash, invalidate) = ("cache:e/price/1:\"hat\"", ["invalidate", "price", r#"[1, "hat"]"#]);
    member.price("hat").await;
    eventually("both have the value", async || {
        cachectl.json(&["show", "price", invalidate[2]]).await["values"][1]["server"] == "backup"
    })
    .await;
    cachectl.run(&invalidate).await;
    assert_eq!([&primary, &backup].map(|it| it.query::<u64>(("EXISTS", hash))), [0, 0]);
    assert_says(&Cachectl::at(&backup.url()).failure(&invalidate).await, "is the fleet's backup");

    backup.kill();
    let fails = async {
        assert_says(&cachectl.failure(&invalidate).await, "1 invalidation was not delivered");
    };
    member.sees_change_after("hat", fails).await;

    backup.restart();
    primary.kill();
    let both = cachectl.with(&["--backup", &backup.url()]);
    eventually("the backup has the catalog", async || {
        both.feed(&["functions"], &[]).await.code == 0
    })
    .await;
    let fails = async { assert_says(&both.failure(&invalidate).await, "not delivered") };
    member.sees_change_after("hat", fails).await;
}

#[tokio::test]
async fn a_backup_with_a_password_must_be_given() {
    let (primary, backup) = (Redis::start(), Redis::start_with(&["requirepass hunter2"]));
    let url = format!("redis://:hunter2@{}", backup.address());
    let member = Member::join(primary.config().backup(&url)).await;
    let catalog: Vec<Vec<u8>> = primary.query(("ZRANGE", "cache:i/", 0, -1));
    assert!(!String::from_utf8_lossy(&catalog.concat()).contains("hunter2"));
    let cachectl = Cachectl::at(&primary.url());
    assert_says(&cachectl.failure(&["clear", "price"]).await, "--backup URL");
    member.sees_change_after("hat", cachectl.run(&["clear", "price", "--backup", &url])).await;
}
