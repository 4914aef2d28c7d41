//! What the fleet's processes have published, and which of them are running.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cache_runtime::admin::{
    Build, Declared, Key, Part, Prefix, Process, Record, SEEN_WITHIN, Server, Usage, Written,
    find_function, keys_of,
};

use crate::output::note;
use crate::scan::{failure, literal};

/// How long a process has to answer a roll call, before it counts as too old to.
const ROLL_CALL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Catalog {
    /// By name.
    pub functions: Vec<Function>,
    /// Ended ones too, the latest last.
    pub processes: Vec<Process>,
    /// The processes that are subscribed now.
    pub running: BTreeSet<u64>,
    /// Those to which this server is the backup.
    backed: BTreeSet<u64>,
    /// Records that this release cannot read.
    pub unreadable: usize,
}

pub struct Function {
    /// How the running builds declare it, the latest last. If none runs, the last that did.
    pub declarations: Vec<Declaration>,
    pub processes: Vec<u64>,
}

pub struct Declaration {
    pub declared: Declared,
    /// Absent until its first call.
    pub usage: Option<Usage>,
    learned: Vec<Vec<Part>>,
}

impl Function {
    pub fn latest(&self) -> &Declaration {
        self.declarations.last().expect("a function has been declared")
    }

    pub fn name(&self) -> &str {
        &self.latest().declared.name
    }

    pub fn is_secret(&self) -> bool {
        self.declarations.iter().any(|it| it.declared.secret)
    }

    /// The keys that any of the readings can mean in any build.
    pub fn keys(&self, readings: &[Written]) -> Result<Vec<Key>, Option<cache_runtime::Error>> {
        let (mut keys, mut misfit) = (Vec::new(), None);
        for Declaration { declared, learned, .. } in &self.declarations {
            for written in readings {
                match keys_of(declared, learned, written) {
                    Ok(more) => keys.extend(more),
                    Err(error) => misfit = misfit.or(Some(error)),
                }
            }
        }
        keys.sort();
        keys.dedup();
        if keys.is_empty() { Err(misfit) } else { Ok(keys) }
    }
}

impl Catalog {
    /// Asks running processes that are missing from it to check in, as after a `FLUSHALL`.
    pub async fn read(server: &Server) -> Result<Self> {
        let (mut catalog, began) = (Self::read_as_it_is(server).await?, Instant::now());
        for process in catalog.too_old() {
            // A user who may not publish gets what is there.
            _ = server.call_roll(process).await;
        }
        while !catalog.too_old().is_empty() && began.elapsed() < ROLL_CALL {
            tokio::time::sleep(ROLL_CALL / 10).await;
            catalog = Self::read_as_it_is(server).await?;
        }
        Ok(catalog)
    }

    pub async fn read_as_it_is(server: &Server) -> Result<Self> {
        let running = subscribers(server).await;
        let (mut members, mut cursor) = (HashMap::new(), "0".to_owned());
        loop {
            let arguments = [&cursor, "COUNT", "100"];
            let reply = server.ask("ZSCAN", server.key(Prefix::Catalog, ""), &arguments).await;
            let page: Vec<(Vec<u8>, String)>;
            (cursor, page) = reply.context("cannot read the fleet's catalog with ZSCAN")?;
            members.extend(page);
            if cursor == "0" {
                break;
            }
        }
        let dated = |(bytes, expiry): (&Vec<u8>, &String)| {
            let record: Record = rmp_serde::from_slice(bytes).ok()?;
            let sent =
                Duration::from_millis(expiry.parse().ok()?).saturating_sub(record.lifetime());
            Some((sent, record))
        };
        let mut records: Vec<_> = members.iter().filter_map(dated).collect();
        records.sort_by_key(|(sent, _)| *sent);
        Ok(Self { unreadable: members.len() - records.len(), ..Self::of(records, running) })
    }

    /// From records in the order in which they were sent.
    fn of(records: Vec<(Duration, Record)>, running: Result<BTreeSet<u64>>) -> Self {
        let latest = records.last().map(|(sent, _)| *sent).unwrap_or_default();
        let (mut catalog, mut builds, mut usages) = (Self::default(), Vec::new(), Usages::new());
        for (sent, record) in records {
            match record {
                Record::Process(process) => {
                    catalog.running.extend((sent + SEEN_WITHIN > latest).then_some(process.id));
                    catalog.processes.push(process);
                }
                Record::Build(build) => builds.push(build),
                Record::Usage(usage) => {
                    usages.entry(usage.function).or_default().push((sent, usage));
                }
                Record::BackupOf(process) => _ = catalog.backed.insert(process),
            }
        }
        match running {
            Ok(running) => catalog.running = running,
            Err(error) => {
                note(format_args!("warning: cannot tell which processes are running: {error:#}"));
            }
        }
        catalog.functions = catalog.functions_of(&builds, &usages);
        catalog
    }

    fn functions_of(&self, builds: &[Build], usages: &Usages) -> Vec<Function> {
        let mut by_name = BTreeMap::<&str, Function>::new();
        for build in builds {
            let runners = self.members().filter(|process| process.build == Some(build.id));
            let runners: Vec<_> = runners.map(|process| process.id).collect();
            for (id, declared) in &build.functions {
                let empty = || Function { declarations: Vec::new(), processes: Vec::new() };
                let function = by_name.entry(&declared.name).or_insert_with(empty);
                if function.processes.is_empty() {
                    function.declarations.clear();
                } else if runners.is_empty() {
                    continue;
                }
                function.declarations.retain(|other| other.declared != *declared);
                function
                    .declarations
                    .push(Declaration::new(declared, usages.get(id).map_or(&[], |it| it)));
                function.processes.extend(&runners);
            }
        }
        by_name.into_values().collect()
    }

    pub fn function(&self, name: &str) -> Result<&Function, cache_runtime::Error> {
        Ok(&self.functions[find_function(name, self.functions.iter().map(Function::name))?])
    }

    /// The running processes that have cached functions.
    pub fn members(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|it| it.build.is_some() && self.running.contains(&it.id))
    }

    /// Those whose settings count: the members, or if none runs the last that did.
    pub fn authorities(&self) -> Vec<&Process> {
        let members: Vec<_> = self.members().collect();
        let last = || self.processes.iter().rfind(|it| it.build.is_some()).into_iter().collect();
        if members.is_empty() { last() } else { members }
    }

    pub fn is_of_backup(&self) -> bool {
        self.authorities().iter().any(|process| self.backed.contains(&process.id))
    }

    /// Running processes that publish nothing.
    pub fn too_old(&self) -> Vec<u64> {
        let known: BTreeSet<_> = self.processes.iter().map(|process| process.id).collect();
        self.running.difference(&known).copied().collect()
    }
}

/// By the function's digest, each with when it was last sent.
type Usages = HashMap<u64, Vec<(Duration, Usage)>>;

impl Declaration {
    fn new(declared: &Declared, usages: &[(Duration, Usage)]) -> Self {
        let latest = usages.last();
        // An earlier build may have had other fields in a key's struct.
        let is_recent = |sent| latest.is_some_and(|(last, _)| sent + SEEN_WITHIN > *last);
        let recent = usages.iter().filter(|(sent, _)| is_recent(*sent));
        Self {
            declared: declared.clone(),
            usage: latest.map(|(_, usage)| usage.clone()),
            learned: recent.flat_map(|(_, usage)| usage.keys.clone()).collect(),
        }
    }
}

/// Each process of any release listens on a channel of its own.
async fn subscribers(server: &Server) -> Result<BTreeSet<u64>> {
    let own = format!("{}/", server.channel());
    let channels = channels(server, &format!("{}*", literal(&own))).await?;
    Ok(channels
        .iter()
        .filter_map(|it| u64::from_str_radix(it.strip_prefix(&own)?, 16).ok())
        .collect())
}

/// The channels that match and have subscribers, on the masters that answer.
pub async fn channels(server: &Server, pattern: &str) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for mut master in server.masters().await.into_iter().flatten() {
        let question = redis::cmd("PUBSUB").arg("CHANNELS").arg(pattern).take();
        let names = question.query_async::<Vec<Vec<u8>>>(&mut master.commands).await;
        let names = names.with_context(|| failure("PUBSUB CHANNELS", &master))?;
        all.extend(names.iter().map(|name| String::from_utf8_lossy(name).into_owned()));
    }
    Ok(all)
}
