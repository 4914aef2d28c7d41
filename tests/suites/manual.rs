//! The manual's pages are all listed, linked correctly and compiled.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir(root().join("docs")).unwrap().map(|file| file.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md"))
}

#[test]
fn every_page_is_in_the_readme_and_its_snippets_are_doctests() {
    let (readme, doctests) = (include_str!("../../README.md"), include_str!("../src/manual.rs"));
    for page in pages() {
        let name = page.file_stem().unwrap().to_str().unwrap();
        assert!(readme.contains(&format!("(docs/{name}.md)")), "the README lacks {name}");
        let has_rust = fs::read_to_string(&page).unwrap().contains("```rust");
        assert!(!has_rust || doctests.contains(&format!("\"{name}\"")), "{name} is not compiled");
    }
}

#[test]
fn every_relative_link_leads_to_a_file() {
    for page in pages().chain([root().join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            let file = page.parent().unwrap().join(target);
            assert!(file.exists(), "{} links to {target}", page.display());
        }
    }
}
