use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use cache_runtime::cached;
use tracing::span::{Attributes, Id};
use tracing::subscriber::DefaultGuard;
use tracing::{Subscriber, instrument};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use super::{isolate, load, under_each_strategy};

/// The names of the spans that this module's functions open.
#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<&'static str>>>);

impl Spans {
    fn record() -> (Self, DefaultGuard) {
        let spans = Self::default();
        let subscriber = tracing_subscriber::registry().with(spans.clone());
        (spans, tracing::subscriber::set_default(subscriber))
    }

    fn take(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<S: Subscriber> Layer<S> for Spans {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        if span.metadata().target().starts_with(module_path!()) {
            self.0.lock().unwrap().push(span.metadata().name());
        }
    }
}

mod facade {
    pub(super) use cache_runtime as cache;
}

macro_rules! suite {
    ($strategy:literal) => {
        #[tokio::test]
        async fn under_cfg_attr_with_docs_and_a_reexported_runtime() {
            /// Documented above,
            #[cfg_attr(test, cached(strategy = $strategy, crate = facade::cache, entry = on_entry))]
            /// and below.
            async fn on() -> u32 {
                load().await
            }
            #[cfg_attr(not(test), cached(strategy = $strategy))]
            async fn off() -> u32 {
                load().await
            }
            let _runtime = isolate();
            assert_eq!([on().await, on().await, off().await, off().await], [1, 1, 2, 3]);
        }

        #[tokio::test]
        async fn instrument_above_spans_each_load() {
            #[instrument(skip(secret))]
            #[cached(strategy = $strategy, entry = above_entry)]
            async fn above(id: u32, secret: &str) -> usize {
                load().await;
                secret.repeat(id as usize).len()
            }
            let (_runtime, (spans, _recording)) = (isolate(), Spans::record());
            assert_eq!([above(2, "ab").await, above(2, "ab").await], [4, 4]);
            assert_eq!(spans.take(), ["above"]);
        }

        #[tokio::test]
        async fn instrument_below_spans_each_call() {
            #[cached(strategy = $strategy, entry = below_entry)]
            #[instrument(skip(secret))]
            async fn below(id: u32, secret: &str) -> u32 {
                load().await
            }
            let (_runtime, (spans, _recording)) = (isolate(), Spans::record());
            for _ in 0..2 {
                assert_eq!(below(2, "ab").await, 1);
                assert_eq!(spans.take(), ["below"]);
            }
        }

        #[tokio::test]
        async fn instrument_with_async_trait() {
            #[derive(Clone, Debug)]
            struct Repo(u32);
            #[async_trait]
            trait Find {
                async fn above(&self, id: u32) -> u32;
                async fn below(&self, id: u32) -> u32;
            }
            #[async_trait]
            impl Find for Repo {
                #[instrument(fields(tenant = self.0))]
                #[cached(strategy = $strategy, key(self.0, id))]
                async fn above(&self, id: u32) -> u32 {
                    self.0 + id + load().await
                }

                #[cached(strategy = $strategy, key(self.0, id))]
                #[instrument(fields(tenant = self.0))]
                async fn below(&self, id: u32) -> u32 {
                    self.0 + id + load().await
                }
            }
            let (_runtime, (spans, _recording)) = (isolate(), Spans::record());
            for _ in 0..2 {
                assert_eq!([Repo(10).above(0).await, Repo(10).below(0).await], [11, 12]);
            }
            assert_eq!(spans.take(), ["above", "below", "below"]);
        }
    };
}
under_each_strategy!(suite);

#[tokio::test]
async fn a_macro_may_supply_every_fragment() {
    macro_rules! lookup {
        ($name:ident, $entry:ident, $arg:ident: $ty:ty => $output:ty, $ttl:expr, $body:block) => {
            #[cached(strategy = "logical_expire", ttl = $ttl, key($arg), entry = $entry)]
            async fn $name($arg: $ty) -> $output $body
        };
    }
    lookup!(length, length_entry, text: &str => (usize, u32), 30, { (text.len(), load().await) });
    lookup!(first, first_entry, text: Option<&str> => Option<char>, "1h", { text?.chars().next() });

    let _runtime = isolate();
    assert_eq!([length("ab").await, length("ab").await], [(2, 1), (2, 1)]);
    assert_eq!(length_entry("ab").refresh().await, (2, 2));
    assert_eq!([first(Some("ab")).await, first(None).await], [Some('a'), None]);
}
