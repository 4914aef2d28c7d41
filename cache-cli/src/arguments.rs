//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::output::Format;

const ON_KEYS: &str = "\
A KEY is a JSON array of its parts, such as '[42, \"red\"]', or the text that `keys` prints. So is a TAG.
One that is a single word needs no quotes. NAME is a function's name, or the end of its path.";

/// Looks into the cache of a fleet, and operates it.
///
/// Only invalidate, invalidate-tag, clear, disable and enable change the cache.
#[derive(Parser)]
#[command(name = "cachectl", version, after_help = ON_KEYS)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Arguments {
    pub fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::Table }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// A server, cluster nodes or sentinels, with commas between several URLs
    #[arg(long, global = true, value_name = "URL", env = "REDIS_URL", hide_env_values = true)]
    pub redis: Option<String>,
    /// The fleet's `namespace`
    #[arg(long, global = true, env = "CACHE_NAMESPACE", default_value = "cache")]
    pub namespace: String,
    /// The master's name, for sentinels that watch more than one
    #[arg(long, global = true, value_name = "NAME")]
    pub master: Option<String>,
    /// The fleet's backup, if it needs a login or has another address from here
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "REDIS_BACKUP_URL",
        hide_env_values = true
    )]
    pub backup: Option<String>,
    /// As --master, for the backup
    #[arg(long, global = true, value_name = "NAME")]
    pub backup_master: Option<String>,
    /// The ACL user, in place of the one in --redis
    #[arg(long, global = true, value_name = "NAME")]
    pub username: Option<String>,
    /// A file with the password, in place of the one in --redis
    #[arg(long, global = true, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// The authorities to trust, or the server's own certificate, as PEM
    #[arg(long, global = true, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long, global = true, value_name = "FILE", requires = "key_file")]
    pub cert_file: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, global = true, value_name = "FILE", requires = "cert_file")]
    pub key_file: Option<PathBuf>,
    /// The name that the certificates of --redis have
    #[arg(long, global = true, value_name = "NAME")]
    pub tls_server_name: Option<String>,
    /// How long to wait for each answer
    #[arg(long, global = true, value_name = "TIME", default_value = "5s", value_parser = span)]
    pub timeout: Duration,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the functions, with their options and keys, and the processes that run them
    Functions,
    /// List a function's keys in Redis, including outdated ones that have yet to expire
    Keys {
        name: String,
        /// Only keys whose text has this in it
        #[arg(long, value_name = "TEXT")]
        containing: Option<String>,
        /// Stop after this many
        #[arg(long, value_name = "COUNT")]
        limit: Option<u64>,
    },
    /// Show a key's value, and why it is there
    #[command(after_help = ON_KEYS, allow_negative_numbers = true)]
    Show {
        name: String,
        key: Option<String>,
        /// Show the value of a `secret` function too
        #[arg(long)]
        reveal: bool,
    },
    /// Drop some keys' values, in Redis and in every process
    #[command(after_help = ON_KEYS, allow_negative_numbers = true)]
    Invalidate {
        #[arg(required_unless_present = "stdin")]
        name: Option<String>,
        #[arg(value_name = "KEY", conflicts_with = "stdin")]
        keys: Vec<String>,
        /// Read a line for each: {"function": NAME, "key": KEY}, {"tag": TAG} or {"clear": NAME}.
        /// With NAME, a line may be just a KEY
        #[arg(long)]
        stdin: bool,
    },
    /// Drop every value that carries a tag
    #[command(after_help = ON_KEYS, allow_negative_numbers = true)]
    InvalidateTag { tag: String },
    /// Drop every value of a function
    Clear { name: String },
    /// Turn a function's caching off, so that each call runs its body
    Disable {
        name: String,
        /// Turn it on again after this long, such as 1h
        #[arg(long = "for", value_name = "TIME", value_parser = span)]
        span: Option<Duration>,
    },
    /// Turn a function's caching on again
    Enable { name: String },
    /// Estimate how much of Redis each function takes
    Memory {
        /// How many keys to look at on each master
        #[arg(long, value_name = "COUNT", default_value_t = 200_000)]
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        sample: u64,
    },
    /// List the fleet's most called keys
    Hot {
        /// How many
        #[arg(long, value_name = "COUNT", default_value_t = 20)]
        limit: u16,
    },
    /// Print invalidations as they happen
    Watch {
        /// Only this function's, and those of tags
        name: Option<String>,
    },
    /// Check the server and the fleet. It writes one key of its own, and deletes it
    Doctor,
}

fn span(text: &str) -> Result<Duration, String> {
    let span = cache_runtime::admin::parse_duration("TIME", text).map_err(|it| it.to_string())?;
    if span < Duration::from_millis(1) { Err("it must be at least 1ms".into()) } else { Ok(span) }
}
