//! Builds `peer.rs` against the released commit, which it takes from this repository's history.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const COMMIT: &str = "ada7ac03e3894a2d8344c8d80d88cbb3998ee3f6";
const MAIN: &str = r#"#![allow(dead_code, missing_docs)]
mod peer;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    peer::serve(cache_tests::Parent::connect().unwrap()).await;
}
"#;

/// The program's path. The first use builds it, unless an earlier run has.
pub fn path() -> &'static Path {
    static PROGRAM: LazyLock<Result<PathBuf, String>> = LazyLock::new(build);
    PROGRAM.as_ref().unwrap_or_else(|error| panic!("{error}"))
}

fn build() -> Result<PathBuf, String> {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("released-{}", &COMMIT[..7]));
    fs::create_dir_all(&home).unwrap();
    // Another run may share the target directory.
    let lock = File::create(home.join("lock")).unwrap();
    lock.lock().unwrap();
    let (source, target) = (home.join("source"), home.join("target"));
    if !source.exists() {
        extract(&home, &source)?;
    }

    // As a binary of the released harness it needs no change to a manifest or to `Cargo.lock`.
    let binary = source.join("tests/src/bin/released");
    fs::create_dir_all(&binary).unwrap();
    for (name, text) in [("main.rs", MAIN), ("peer.rs", include_str!("peer.rs"))] {
        // Cargo builds again whenever a file has been written.
        if !fs::read_to_string(binary.join(name)).is_ok_and(|old| old == text) {
            fs::write(binary.join(name), text).unwrap();
        }
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--package", "cache-tests", "--bin", "released"]);
    // In a directory that they shared, Cargo would take one `cache-runtime` for the other.
    cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_BUILD_BUILD_DIR", &target);
    run(cargo.env("CARGO_INCREMENTAL", "0").env_remove("CARGO_BUILD_TARGET").current_dir(source))?;
    Ok(target.join("debug/released"))
}

fn extract(home: &Path, source: &Path) -> Result<(), String> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let scratch = tempfile::tempdir_in(home).unwrap();
    let (archive, tree) = (scratch.path().join("archive.tar"), scratch.path().join("tree"));
    let mut git = Command::new("git");
    git.current_dir(repository).args(["archive", "--prefix=tree/", "--output"]);
    run(git.arg(&archive).arg(COMMIT)).map_err(|error| {
        format!(
            "this test needs git, and the released commit {COMMIT} in the repository's history; \
             in a shallow clone, run `git fetch --unshallow`\n{error}"
        )
    })?;
    run(Command::new("tar").arg("-xf").arg(archive).current_dir(scratch.path()))?;
    // Last, so that an interrupted run leaves no half of a tree.
    fs::rename(tree, source).unwrap();
    Ok(())
}

fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let complaint = || format!("{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    output.status.success().then_some(()).ok_or_else(complaint)
}
