//! `cachectl`: looks into a fleet's cache and operates it, without the application's code.

mod arguments;
mod catalog;
mod commands;
mod fleet;
mod output;
mod scan;
mod spelling;
mod value;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::arguments::Arguments;
use crate::output::{note, without_passwords};

const BAD_USAGE: u8 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => {
            without_passwords(&error.to_string()).lines().for_each(note);
            return BAD_USAGE.into();
        }
        Err(help) => help.exit(),
    };
    let is_unread = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match Box::pin(commands::run(arguments)).await {
        Ok(code) => code,
        // As when `head` has seen enough.
        Err(error) if error.downcast_ref().is_some_and(is_unread) => ExitCode::SUCCESS,
        Err(error) => {
            note(without_passwords(&format!("error: {error:#}")));
            ExitCode::FAILURE
        }
    }
}
