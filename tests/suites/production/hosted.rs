//! What hosted servers and proxies do: other names, own certificates, and commands that they lack.

use cache_runtime::rustls::pki_types::CertificateDer;
use cache_runtime::rustls::pki_types::pem::PemObject;
use cache_runtime::rustls::{ClientConfig, RootCertStore, crypto};
use cache_runtime::{Config, RedisState, RedisTarget};
use cache_tests::{Certificates, Cluster, Port, Proxy, Redis, patient_config};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::{Member, assert_says, refusal, sharing_works};

async fn works(config: Config) {
    let (a, b) = Member::pair(config).await;
    sharing_works(&a, &b).await;
}

fn secure(redis: &Redis) -> String {
    format!("rediss://{}", redis.address())
}

#[tokio::test]
async fn a_cluster_announces_addresses_and_has_certificates_for_a_name() {
    let certificates = Certificates::for_name("my.cache.example");
    let cluster = Cluster::start_tls(&certificates).await;
    let (url, ca) = (secure(&cluster.nodes[0]), certificates.file("ca.pem"));
    let target = RedisTarget::cluster([&url]).ca_file(&ca);
    assert_says(&refusal(patient_config(target.clone())).await, "set `tls_server_name`");
    for (name, cause) in [
        ("other.example", "not valid for name"),
        ("my.cache.example:6379", "without a scheme or a port"),
    ] {
        assert_says(&refusal(patient_config(target.clone().tls_server_name(name))).await, cause);
    }
    let table = format!(
        "cluster = '{url}', ca_file = '{}', tls_server_name = 'my.cache.example'",
        ca.display()
    );
    works(toml::from_str(&format!("redis = {{ {table} }}\nredis_timeout = 20")).unwrap()).await;
}

#[tokio::test]
async fn a_pinned_certificate_is_trusted_while_it_is_in_date_and_no_other() {
    let (own, other, old) = (
        Certificates::self_signed(4000),
        Certificates::self_signed(4000),
        Certificates::self_signed(2001),
    );
    let [redis, expired] = [&own, &old].map(|it| Redis::start_tls(it, &["tls-auth-clients no"]));
    let pinning = |redis, pinned: &Certificates| {
        patient_config(RedisTarget::url(secure(redis)).ca_file(pinned.file("ca.pem")))
    };
    works(pinning(&redis, &own)).await;
    assert_says(&refusal(pinning(&redis, &other)).await, "or its own certificate, in `ca_file`");
    assert_says(&refusal(pinning(&expired, &old)).await, "expired");
}

#[tokio::test]
async fn a_rustls_configuration_replaces_the_files() {
    let certificates = Certificates::for_name("my.cache.example");
    let redis = Redis::start_tls(&certificates, &["tls-auth-clients no"]);
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificates.file("ca.pem")).unwrap()).unwrap();
    #[allow(deprecated, reason = "it is the provider that the library compiles")]
    let builder = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let target = RedisTarget::url(secure(&redis))
        .tls_config(config.clone())
        .tls_server_name("my.cache.example");
    works(patient_config(target.clone())).await;
    assert_says(&refusal(patient_config(target.ca_file("ca.pem"))).await, "only one of the two");
    assert_says(
        &refusal(patient_config(RedisTarget::url(redis.url()).tls_config(config))).await,
        "rediss://",
    );
}

/// A server that gives what `answer` says of each request, or else closes the connection.
async fn mock(answer: fn(&str) -> Option<&'static str>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = [0; 1024];
            while let Ok(length @ 1..) = socket.read(&mut request).await
                && let Some(reply) = answer(&String::from_utf8_lossy(&request[..length]))
            {
                _ = socket.write_all(reply.as_bytes()).await;
            }
        }
    });
    url
}

#[tokio::test]
async fn an_unknown_endpoint_in_a_cluster_is_named() {
    let url = mock(|_| Some("*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n$1\r\n?\r\n:7000\r\n")).await;
    let config = patient_config(RedisTarget::cluster([url])).require_redis(false);
    assert_says(&refusal(config).await, "`cluster-announce-hostname`");
}

#[tokio::test]
async fn a_proxy_that_lacks_a_command_is_named() {
    let like_twemproxy = mock(|request| request.contains("PING").then_some("+PONG\r\n")).await;
    let message = refusal(patient_config(like_twemproxy)).await;
    assert_says(&message, "closed on INFO");
    assert!(!message.contains("rediss"), "{message}");
    let closing_later = mock(|request| request.contains("INFO").then_some("$0\r\n\r\n")).await;
    assert_says(&refusal(patient_config(closing_later)).await, "closed on HELLO");
    let refusing = mock(|_| Some("-ERR unsupported command\r\n")).await;
    assert_says(&refusal(patient_config(refusing)).await, "refuses HELLO, which the cache needs");
}

#[tokio::test]
async fn a_command_that_scripts_lack_is_named() {
    let redis = Redis::start_with(&[r#"rename-command PUBLISH """#]);
    assert_says(&refusal(redis.config().require_redis(false)).await, "refuses PUBLISH in a script");
    let redis = Redis::start_with(&[r#"rename-command EVAL """#]);
    assert_says(&refusal(redis.config()).await, "refuses EVAL on keys");

    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    proxy.rewrite("{'TIME'}", "{'EMIT'}");
    assert_says(&refusal(proxy.config()).await, "refuses EMIT in a script");
}

#[tokio::test]
async fn a_server_that_takes_messages_and_loses_them_is_named() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis);
    proxy.rewrite(
        "redis.call('PUBLISH', channel, message)",
        "redis.call('PUBLISH', 'other', message)",
    );
    assert_says(&refusal(proxy.config()).await, "does not reach a subscriber");
}

#[tokio::test]
async fn every_script_has_a_key() {
    let redis = Redis::start();
    let mut monitor = redis.monitor();
    works(redis.config()).await;
    let lines = monitor.lines();
    let mut scripts = lines.iter().filter(|line| line.starts_with("\"EVAL")).peekable();
    assert!(scripts.peek().is_some() && scripts.all(|line| line.contains("\" \"cache:")));
}

#[tokio::test]
async fn a_server_that_takes_no_writes_at_the_start_is_an_outage() {
    let nobody = Port::reserve().number().to_string();
    for (begin, end) in [
        (&["REPLICAOF", "127.0.0.1", &nobody][..], &["REPLICAOF", "NO", "ONE"][..]),
        (
            &["CONFIG", "SET", "min-replicas-to-write", "1"],
            &["CONFIG", "SET", "min-replicas-to-write", "0"],
        ),
    ] {
        let redis = Redis::start();
        redis.run(begin);
        heals_after(&redis, end).await;
    }
}

#[tokio::test]
async fn a_server_that_cannot_save_at_the_start_is_an_outage() {
    let redis = Redis::start_with(&["save 3600 1"]);
    // A directory stands where the snapshot would go.
    std::fs::create_dir(redis.socket().with_file_name("dump.rdb")).unwrap();
    redis.run(&["BGSAVE"]);
    cache_tests::eventually("the server says MISCONF", async || {
        redis.try_run::<()>(&["DEL", "a"]).is_err()
    })
    .await;
    heals_after(&redis, &["CONFIG", "SET", "stop-writes-on-bgsave-error", "no"]).await;
}

async fn heals_after(redis: &Redis, remedy: &[&str]) {
    assert_says(&refusal(redis.config()).await, "read-only");
    let (a, b) = Member::pair(redis.config().require_redis(false)).await;
    assert_eq!((a.runtime.health().redis, a.row("key").await), (RedisState::Down, 0));
    redis.run(remedy);
    sharing_works(&a, &b).await;
}
