//! One module for each command, or for those that go together.

mod doctor;
mod functions;
mod hot;
mod invalidate;
mod keys;
mod lines;
mod memory;
mod processes;
mod show;
mod switch;
mod watch;

use std::process::ExitCode;

use anyhow::Result;

use crate::arguments::{Arguments, Command};
use crate::fleet::Fleet;

pub async fn run(arguments: Arguments) -> Result<ExitCode> {
    let (format, Arguments { command, connection, .. }) = (arguments.format(), arguments);
    let fleet = match command {
        Command::Doctor => return doctor::run(connection, format).await,
        Command::Watch { name } => return watch::run(connection, name.as_deref(), format).await,
        _ => Fleet::open(connection, drop).await?,
    };
    match command {
        Command::Functions => functions::run(&fleet, format).await,
        Command::Keys { name, containing, limit } => {
            keys::run(&fleet, &name, (containing.as_deref(), limit), format).await
        }
        Command::Show { name, key, reveal } => {
            show::run(fleet, &name, key.as_deref(), reveal, format).await
        }
        Command::Invalidate { name: Some(name), keys, stdin: false } => {
            invalidate::keys(fleet, &name, &keys, format).await
        }
        Command::Invalidate { name, .. } => lines::run(fleet, name.as_deref(), format).await,
        Command::InvalidateTag { tag } => invalidate::tag(fleet, &tag, format).await,
        Command::Clear { name } => invalidate::clear(fleet, &name, format).await,
        Command::Disable { name, span } => switch::disable(fleet, &name, span, format).await,
        Command::Enable { name } => switch::enable(fleet, &name, format).await,
        Command::Memory { sample } => memory::run(&fleet, sample, format).await,
        Command::Hot { limit } => hot::run(&fleet, limit.into(), format).await,
        Command::Doctor | Command::Watch { .. } => unreachable!("they connect by themselves"),
    }
}

fn exit_code(has_succeeded: bool) -> ExitCode {
    if has_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A key as it is printed. That of a function without parts has no text.
fn printable(text: &str) -> &str {
    if text.is_empty() { "[]" } else { text }
}
