//! The ways to reach a single server: passwords, databases, unix sockets and TLS.

use cache_runtime::{Config, RedisTarget};
use cache_tests::{Certificates, Redis, patient_config};

use super::{Member, SECRET, assert_says, refusal, sharing_works};

async fn works(target: impl Into<RedisTarget>) {
    let (a, b) = Member::pair(patient_config(target)).await;
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn a_password_goes_in_the_url_or_beside_it() {
    let redis = Redis::start_with(&[&format!("requirepass {SECRET}/@?")]);
    works(format!("redis://:{SECRET}%2F%40%3F@{}", redis.address())).await;
    works(RedisTarget::url(redis.url()).password(format!("{SECRET}/@?"))).await;
}

#[tokio::test]
async fn a_unix_socket_takes_a_login_and_a_database() {
    let redis = Redis::start_with(&[&format!("user app on >{SECRET} ~* &* +@all")]);
    works(format!("unix://{}?db=3&user=app&pass={SECRET}", redis.socket().display())).await;
    assert!(redis.info::<String>("db3").is_some() && redis.keys().is_empty());
}

#[tokio::test]
async fn databases_share_neither_values_nor_invalidations() {
    let redis = Redis::start();
    let (a, b) = Member::pair(patient_config(format!("{}/1", redis.url()))).await;
    let other =
        Member::join(patient_config(RedisTarget::url(redis.url()).database_number(2))).await;
    other.origin.write(2);
    assert_eq!([a.row("key").await, other.row("key").await], [0, 2]);
    other.invalidate_row("key").await.unwrap();
    // Once a later message has arrived, that one would have too.
    sharing_works(&b, &a).await;
    let copies = || a.runtime.stats().function("production.row").unwrap().entries;
    assert_eq!((copies(), a.row("key").await), (2, 0));
}

fn tls_url(redis: &Redis) -> RedisTarget {
    RedisTarget::url(format!("rediss://{}", redis.address()))
}

#[tokio::test]
async fn tls_with_a_private_authority_and_a_client_certificate() {
    let certificates = Certificates::generate();
    let mut redis = Redis::start_tls(&certificates, &[]);
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|it| certificates.file(it));
    let config: Config = toml::from_str(&format!(
        "redis = {{ url = 'rediss://{}', ca_file = '{}', cert_file = '{}', key_file = '{}' }}
         redis_timeout = 20",
        redis.address(),
        ca.display(),
        cert.display(),
        key.display(),
    ))
    .unwrap();
    let a = Member::join(config).await;
    let b = Member::join(patient_config(tls_url(&redis).ca_file(ca).client_certificate(cert, key)))
        .await;
    for member in [&a, &b] {
        let text = member.runtime.scope(super::text(&member.origin, 900_000)).await;
        assert!(text == super::text_of(900_000));
    }
    assert_eq!(b.origin.loads(), 0);
    redis.restart();
    sharing_works(&a, &b).await;
}

#[tokio::test]
async fn tls_without_a_client_certificate() {
    let certificates = Certificates::generate();
    let redis = Redis::start_tls(&certificates, &["tls-auth-clients no"]);
    works(tls_url(&redis).ca_file(certificates.file("ca.pem"))).await;
}

#[tokio::test]
async fn tls_mistakes_are_named() {
    let (ours, foreign) = (Certificates::generate(), Certificates::generate());
    let redis = Redis::start_tls(&ours, &[]);
    let (ca, cert, key) = (ours.file("ca.pem"), ours.file("client.pem"), ours.file("client.key"));
    let by_name = RedisTarget::url(format!("rediss://localhost:{}", redis.port()));
    let trusting = || tls_url(&redis).ca_file(&ca);
    for (target, cause) in [
        (tls_url(&redis).ca_file(foreign.file("ca.pem")), "invalid peer certificate"),
        (by_name.ca_file(&ca), "not valid for name"),
        (tls_url(&redis).ca_file(ours.file("absent.pem")), "absent.pem"),
        (tls_url(&redis).ca_file(&key), "holds no PEM certificate"),
        (trusting().client_certificate(&cert, &cert), "holds no PEM private key"),
        (trusting().client_certificate(&cert, foreign.file("client.key")), "do not work"),
        (RedisTarget::url(redis.url()).ca_file(&ca), "rediss://"),
    ] {
        assert_says(&refusal(patient_config(target).require_redis(false)).await, cause);
    }
    // The server's alert can be lost in its reset of the connection.
    assert_says(&refusal(patient_config(trusting())).await.to_lowercase(), "certificate");
    assert_says(&refusal(redis.config()).await, "rediss://");
}
