//! Keeps `docs/expansion.md` equal to what the macro writes.

use std::fs;

use quote::ToTokens;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/expansion.md");
const OPEN: &str = "```rust\n";
const CLOSE: &str = "```\n";

fn expanded(source: &str) -> String {
    let mut function: syn::ItemFn = syn::parse_str(source).unwrap();
    let options = function.attrs.remove(0).parse_args().unwrap();
    let expansion = crate::transform(options, function.into_token_stream()).unwrap();
    prettyplease::unparse(&syn::parse2(expansion).unwrap())
}

/// The page's code blocks come in pairs: a function, and then its expansion.
#[test]
fn the_page_shows_the_real_expansions() {
    let page = fs::read_to_string(PAGE).unwrap();
    let mut sections = page.split(OPEN);
    let mut current = sections.next().unwrap().to_owned();
    while let Some(function) = sections.next() {
        let (source, _) = function.split_once(CLOSE).unwrap();
        let (_, prose) = sections.next().unwrap().split_once(CLOSE).unwrap();
        current.extend([OPEN, function, OPEN, &expanded(source), CLOSE, prose]);
    }
    for strategy in ["Mutex", "LogicalExpire", "NeverExpire"] {
        assert!(current.contains(&format!("Strategy::{strategy},")), "no example of {strategy}");
    }
    if std::env::var_os("UPDATE_EXPANSIONS").is_some() {
        fs::write(PAGE, &current).unwrap();
    } else {
        assert_eq!(page, current, "run `UPDATE_EXPANSIONS=1 cargo test -p cache-macros --lib`");
    }
}
