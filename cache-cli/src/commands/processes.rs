//! How the commands name a process.

use std::fmt;

use cache_runtime::admin::Process;
use serde::Serialize;

use crate::catalog::Catalog;
use crate::fleet::Fleet;

#[derive(Serialize)]
pub struct Who {
    /// In hex. A value tells only the first half.
    id: String,
    /// These are absent for a process that is too old to say, or has ended long ago.
    program: Option<String>,
    host: Option<String>,
    pid: Option<u32>,
    running: bool,
}

impl Who {
    pub fn is(id: u64, catalog: &Catalog) -> Self {
        Self::of(format!("{id:016x}"), catalog, |other| other == id)
    }

    pub fn starts_with(half: u32, catalog: &Catalog) -> Self {
        Self::of(format!("{half:08x}"), catalog, |id| id >> 32 == u64::from(half))
    }

    fn of(given: String, catalog: &Catalog, is_meant: impl Fn(u64) -> bool) -> Self {
        let known: Option<&Process> = catalog.processes.iter().rfind(|it| is_meant(it.id));
        Self {
            id: known.map_or(given, |it| format!("{:016x}", it.id)),
            program: known.map(|it| it.program.clone()),
            host: known.map(|it| it.host.clone()),
            pid: known.map(|it| it.pid),
            running: catalog.running.iter().any(|&id| is_meant(id)),
        }
    }

    pub fn is_known(&self) -> bool {
        self.pid.is_some()
    }
}

impl fmt::Display for Who {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.program, &self.host, self.pid) {
            (Some(program), Some(host), Some(pid)) => write!(out, "{program} on {host}, pid {pid}"),
            _ => write!(out, "process {}", self.id),
        }
    }
}

/// The running processes of a release that publishes nothing and obeys no switch.
#[derive(Serialize)]
pub struct TooOld {
    ids: Vec<String>,
    /// Of the connections that subscribe as that release does, in any namespace.
    likely_addresses: Vec<String>,
}

impl TooOld {
    pub async fn find(fleet: &Fleet) -> Self {
        let ids: Vec<_> = fleet.catalog.too_old().iter().map(|id| format!("{id:016x}")).collect();
        let mut likely_addresses = Vec::new();
        if let (false, Ok(server)) = (ids.is_empty(), fleet.server()) {
            for mut master in server.masters().await.into_iter().flatten() {
                let question = redis::cmd("CLIENT").arg("LIST").arg("TYPE").arg("pubsub").take();
                let clients: String =
                    question.query_async(&mut master.commands).await.unwrap_or_default();
                let old =
                    clients.lines().filter(|it| it.contains(" sub=2 ") && it.contains(" resp=2"));
                let address = |line: &str| {
                    line.split(' ').find_map(|it| it.strip_prefix("addr=")).map(String::from)
                };
                likely_addresses.extend(old.filter_map(address));
            }
        }
        Self { ids, likely_addresses }
    }

    /// `None` if there are none.
    pub fn text(&self) -> Option<String> {
        let addresses = self.likely_addresses.join(", ");
        let from =
            if addresses.is_empty() { addresses } else { format!(" (probably at {addresses})") };
        (!self.ids.is_empty()).then(|| format!("process {}{from}", self.ids.join(", ")))
    }
}
