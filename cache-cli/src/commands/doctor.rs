//! `doctor`. Each finding that is not `ok` has its remedy.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytesize::ByteSize;
use cache_runtime::admin::{Access, Direct, FORMAT, Prefix, Server};
use redis::{InfoDict, Value};
use serde::Serialize;

use super::exit_code;
use super::processes::{TooOld, Who};
use crate::arguments::Connection;
use crate::fleet::{Deployment, Fleet, Role};
use crate::output::{Format, Report, Span, counted, table};

const PINGS: usize = 20;
/// A call makes up to three round trips, and each must fit `redis_timeout` with room to spare.
const ROUND_TRIPS_PER_TIMEOUT: u32 = 10;
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Default, Serialize)]
struct Findings(Vec<Finding>);

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    found: String,
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Warning,
    Failure,
}

pub async fn run(options: Connection, format: Format) -> Result<ExitCode> {
    let mut findings = Findings::default();
    match Fleet::connect(options, drop).await {
        Ok(fleet) => findings.examine(fleet).await?,
        Err(error) => findings.add("server", Status::Failure, format!("{error:#}"), CONNECTING),
    }
    _ = findings.print(format);
    Ok(exit_code(findings.0.iter().all(|finding| finding.status != Status::Failure)))
}

const CONNECTING: &str = "check the URL, the login and the ACL, and that the server runs";

impl Findings {
    fn ok(&mut self, check: &'static str, found: impl Into<String>) {
        self.0.push(Finding { check, status: Status::Ok, found: found.into(), remedy: None });
    }

    fn add(&mut self, check: &'static str, status: Status, found: impl Into<String>, remedy: &str) {
        self.0.push(Finding { check, status, found: found.into(), remedy: Some(remedy.into()) });
    }

    async fn examine(&mut self, mut fleet: Fleet) -> Result<()> {
        if let Err(error) = fleet.find_backup().await {
            self.add("backup", Status::Failure, format!("{error:#}"), "give --backup URL");
        }
        let timeouts = fleet.catalog.authorities().into_iter().map(|process| process.redis_timeout);
        let timeout = timeouts.min().unwrap_or(DEFAULT_TIMEOUT);
        for (role, Deployment { target, server }) in fleet.deployments() {
            let server = match server {
                Ok(server) => server,
                Err(error) if role == Role::Backup => {
                    self.add(
                        "backup",
                        Status::Failure,
                        error.to_string(),
                        "start it, or give it and its login with --backup URL",
                    );
                    continue;
                }
                Err(error) => {
                    self.add("server", Status::Failure, error.to_string(), CONNECTING);
                    continue;
                }
            };
            match Server::open(target, fleet.options.scope(), Access::Probe, drop).await {
                Ok(_) => {
                    self.ok("acl", format!("the {role} lets this user do all that the cache does"));
                }
                Err(error) => self.add(
                    "acl",
                    Status::Failure,
                    error.to_string(),
                    "grant what is named, or have the server take writes",
                ),
            }
            for master in server.masters().await {
                match master {
                    Ok(mut master) => self.examine_master(&mut master, server, timeout).await,
                    Err(error) => {
                        self.add("server", Status::Failure, error.to_string(), CONNECTING);
                    }
                }
            }
        }
        self.examine_fleet(&fleet).await
    }

    async fn examine_master(&mut self, master: &mut Direct, server: &Server, timeout: Duration) {
        let at = master.address.clone();
        match redis::cmd("INFO").query_async::<InfoDict>(&mut master.commands).await {
            Ok(info) => {
                self.examine_version(&at, &info);
                self.examine_eviction(&at, &info);
            }
            Err(error) => {
                let remedy = "grant +info; without it every reconnection counts as a failover";
                self.add("acl", Status::Warning, format!("{at} refuses INFO: {error}"), remedy);
            }
        }

        let mut times = Vec::new();
        for _ in 0..PINGS {
            let began = Instant::now();
            let answer = redis::cmd("PING").exec_async(&mut master.commands).await;
            times.push(began.elapsed());
            if answer.is_err() {
                break;
            }
        }
        times.sort();
        let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
        let found =
            format!("{at} answers in {} from here, at worst in {}", Span(median), Span(worst));
        if median * ROUND_TRIPS_PER_TIMEOUT > timeout || worst > timeout {
            let remedy = format!(
                "if the fleet is as far away, raise `redis_timeout` from {}, and see SLOWLOG GET",
                Span(timeout)
            );
            self.add("latency", Status::Warning, found, &remedy);
        } else {
            self.ok("latency", found);
        }

        let key = server.key(Prefix::Probe, "");
        for (rule, words) in [
            ("+scan", &["SCAN", "0", "COUNT", "1"][..]),
            ("+dbsize", &["DBSIZE"]),
            ("+strlen", &["STRLEN", &key]),
            ("+memory|usage", &["MEMORY", "USAGE", &key]),
            ("+pubsub|channels", &["PUBSUB", "CHANNELS", "-"]),
        ] {
            let reply = master.commands.send_packed_command(redis::Cmd::new().arg(words)).await;
            if let Ok(Value::ServerError(error)) = reply
                && !matches!(error.code(), "MOVED" | "ASK")
            {
                let found = format!("{at} refuses {}, which only cachectl needs", words[0]);
                self.add("acl", Status::Warning, found, &format!("grant {rule}"));
            }
        }
    }

    fn examine_version(&mut self, at: &str, info: &InfoDict) {
        let (product, version): (_, String) = match info.get("valkey_version") {
            Some(version) => ("Valkey", version),
            None => ("Redis", info.get("redis_version").unwrap_or_default()),
        };
        let numbers: Vec<u32> = version.split('.').map_while(|it| it.parse().ok()).collect();
        let found = format!("{at} is {product} {version}");
        if numbers[..] < [6, 2][..] {
            self.add("server", Status::Failure, found, "upgrade to Redis 6.2 or later, or Valkey");
        } else {
            self.ok("server", found);
        }
    }

    fn examine_eviction(&mut self, at: &str, info: &InfoDict) {
        let [most, used] =
            ["maxmemory", "used_memory"].map(|field| info.get(field).unwrap_or(0_u64));
        let policy: String = info.get("maxmemory_policy").unwrap_or_default();
        let found =
            format!("{at} uses {} of {}, with the policy {policy}", ByteSize(used), ByteSize(most));
        let better = "set `maxmemory-policy` to allkeys-lru, or to volatile-lru on a shared server";
        let (status, found) = match &*policy {
            _ if most == 0 => {
                let found = format!(
                    "{at} uses {} and has no `maxmemory`, so it grows until its host is full",
                    ByteSize(used)
                );
                return self.add(
                    "eviction",
                    Status::Warning,
                    found,
                    &format!("set `maxmemory`, and {better}"),
                );
            }
            "allkeys-lru" | "allkeys-lfu" | "volatile-lru" | "volatile-lfu" => {
                return self.ok("eviction", found);
            }
            "noeviction" if used >= most / 100 * 98 => {
                (Status::Failure, found + ", and takes no new value")
            }
            "noeviction" => (Status::Warning, found + ", and takes no new value once it is full"),
            _ => (Status::Warning, found + ", which evicts hot values and tokens too"),
        };
        self.add("eviction", status, found, better);
    }

    async fn examine_fleet(&mut self, fleet: &Fleet) -> Result<()> {
        let catalog = &fleet.catalog;
        if catalog.functions.is_empty() && catalog.too_old().is_empty() {
            let remedy = "give the fleet's --namespace, or start the application";
            self.add("fleet", Status::Failure, fleet.why_empty().await?, remedy);
            return Ok(());
        }
        let (later, same): (Vec<_>, Vec<_>) = catalog.members().partition(|it| it.format > FORMAT);
        self.ok(
            "formats",
            format!("{} format {FORMAT}", counted(same.len(), "process writes", "processes write")),
        );
        if let Some(who) = TooOld::find(fleet).await.text() {
            let found = format!(
                "format 1 is written by {who}, which tracks no dependencies and ignores `disable`"
            );
            self.add("formats", Status::Warning, found, "upgrade cache-runtime there");
        }
        if let Some(process) = later.first() {
            let found =
                format!("{} writes format {}", Who::is(process.id, catalog), process.format);
            self.add(
                "formats",
                Status::Warning,
                found,
                &format!("install cachectl {}", process.library),
            );
        }
        if catalog.unreadable > 0 {
            let found = format!(
                "{} of the catalog cannot be read",
                counted(catalog.unreadable, "record", "records")
            );
            self.add(
                "formats",
                Status::Warning,
                found,
                "install the cachectl of the fleet's latest release",
            );
        }
        for function in &catalog.functions {
            let keys =
                function.declarations.iter().map(|it| (it.declared.key.len(), it.declared.secret));
            if keys.clone().min() != keys.max() {
                let found = format!(
                    "running builds have different keys for `{}`, and miss each other's invalidations",
                    function.name()
                );
                self.add(
                    "functions",
                    Status::Warning,
                    found,
                    "finish the deploy, and then `clear` it",
                );
            }
        }
        for (name, _) in fleet.server()?.switches().await.unwrap_or_default() {
            self.add(
                "functions",
                Status::Warning,
                format!("`{name}` is disabled"),
                "`enable` it when its fault is mended",
            );
        }
        Ok(())
    }
}

impl Report for Findings {
    fn lines(&self) -> Vec<String> {
        let rows = |Finding { check, status, found, remedy }: &Finding| {
            let status = match status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Failure => "FAILURE",
            };
            let remedy =
                remedy.as_ref().map(|it| [String::new(), String::new(), format!("remedy: {it}")]);
            [[status.into(), (*check).into(), found.clone()]].into_iter().chain(remedy)
        };
        table(["", "", ""], self.0.iter().flat_map(rows))
    }
}
