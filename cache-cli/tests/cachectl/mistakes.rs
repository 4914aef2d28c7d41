//! What is typed wrongly.

use cache_tests::{Cachectl, Port, assert_says};

use super::start;

#[tokio::test]
async fn a_mistake_is_named_and_changes_nothing() {
    let (_redis, member, cachectl) = start().await;
    member.price("hat").await;
    member.write();
    for (command, cause) in [
        (&["clear", "prise"][..], "did you mean `price`?"),
        (&["functions", "--namespace", "cahce"], "did you mean --namespace cache?"),
        (&["functions", "--namespace", "zzz"], "one of: cache"),
        (&["invalidate", "price"], "give a KEY"),
        (
            &["invalidate", "price", r#"[1, "hat"]"#, "[1]"],
            "key 2: the key of `price` is a tuple of 2",
        ),
        (&["invalidate", "price", r#"["1", "hat"]"#], "must be an integer"),
        (&["invalidate", "product", r#"["hat""#], "neither JSON"),
        (&["invalidate", "search", r#"[{"text": "hat"}, 1]"#], "tuple of 1"),
        (&["invalidate-tag", "shop", "1"], "unexpected argument"),
        (&["invalidate-tag", "[]"], "at least one part"),
        (&["disable", "price", "--for", "5M"], "ambiguous"),
        (&["disable", "price", "--for", "0"], "at least 1ms"),
    ] {
        assert_says(&cachectl.failure(command).await, cause);
    }
    assert_eq!(member.price("hat").await, 0);
}

#[tokio::test]
async fn no_password_is_printed() {
    let (redis, _member, right) = start().await;
    let dead = Port::reserve();
    let [wrong, absent] =
        [redis.address(), dead.address()].map(|at| format!("redis://app:hunter2,x@{at}"));
    for (cachectl, command, cause) in [
        (Cachectl::at(&wrong), &["functions"][..], "authentication failed"),
        (Cachectl::at(&absent), &["doctor"], "refused"),
        (Cachectl::at(&absent), &["clear", "price"], "refused"),
        (Cachectl::at("redis://:hunter2/x@a"), &["functions"], "percent-encode"),
        (right.clone(), &[&wrong], "unrecognized subcommand"),
        (right.clone(), &["keys", &wrong], "no cached function"),
        (right.clone(), &["functions", "--timeout", &wrong], "invalid value"),
    ] {
        let printed = cachectl.failure(command).await;
        assert!(printed.contains(cause) && !printed.contains("hunter2"), "{printed}");
    }
    let help = right.command(&["--help"]).env("REDIS_URL", &wrong).output().await.unwrap();
    assert!(help.status.success() && !String::from_utf8_lossy(&help.stdout).contains("hunter2"));
}
