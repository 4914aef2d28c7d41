//! Measures the cache beside its peers, and prints the tables of `docs/performance.md`.
//!
//! With no arguments it runs every section. An argument picks those whose names begin with it.

mod bare;
mod chart;
mod contender;
mod measure;
mod member;
mod origin;
mod sections;
mod slow_link;
mod stage;
mod table;
mod traces;

use std::env;
use std::process::{Command, ExitCode};
use std::time::Instant;

fn main() -> ExitCode {
    if let Some(parent) = cache_tests::Parent::connect() {
        stage::one_thread().block_on(member::obey(parent));
        return ExitCode::SUCCESS;
    }
    let wanted: Vec<String> = env::args().skip(1).collect();
    let names = || sections::ALL.iter().map(|(name, _)| *name);
    if let Some(unknown) = wanted.iter().find(|it| !names().any(|name| name.starts_with(*it))) {
        eprintln!("no section `{unknown}`; there are: {}", names().collect::<Vec<_>>().join(", "));
        return ExitCode::FAILURE;
    }
    if cfg!(debug_assertions) {
        eprintln!("a debug build measures nothing of use: add --release");
        return ExitCode::FAILURE;
    }
    if let Some((_, section)) = sections::ALL.iter().find(|(name, _)| wanted == [*name]) {
        section();
        return ExitCode::SUCCESS;
    }

    let is_wanted = |name: &&str| wanted.is_empty() || wanted.iter().any(|it| name.starts_with(it));
    let failed: Vec<_> = names().filter(is_wanted).filter(|name| !run_apart(name)).collect();
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("failed: {}", failed.join(", "));
    ExitCode::FAILURE
}

/// Runs a section in a new process, and says whether it succeeded.
fn run_apart(name: &str) -> bool {
    let began = Instant::now();
    let status = Command::new(env::current_exe().expect("this program")).arg(name).status();
    eprintln!("[{name}: {:.0?}]", began.elapsed());
    status.is_ok_and(|status| status.success())
}
