//! A TCP proxy that misbehaves on demand.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cache_runtime::Config;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Redis, patient_config};

const CHUNK: usize = 16 << 10;
/// A throttled link carries this much time's bytes in one piece. It may also catch up by as much,
/// since timers are too coarse for a fast one.
const SLICE: Duration = Duration::from_millis(10);

/// Which connections a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Every connection.
    All,
    /// Those that have sent `SUBSCRIBE`.
    Subscriptions,
    /// Those that have sent `TIME`.
    Heartbeats,
    /// Those that have sent a read or a script, and neither of the above.
    Data,
}

/// Stands between the cache and one server, on a thread of its own.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    runtime: Option<Runtime>,
}

struct Shared {
    rules: watch::Sender<Rules>,
    connections: Mutex<Vec<Arc<watch::Sender<Connection>>>>,
    /// For each [`Direction`], when the throttled link has carried all that it was given.
    link_free_at: [Mutex<Instant>; 2],
}

#[derive(Clone, Copy, Default)]
struct Rules {
    upstream: u16,
    delay: Duration,
    late_replies: Option<(Traffic, Duration)>,
    bytes_per_second: Option<u32>,
    trickle: Option<(Traffic, Duration)>,
    held: Option<Traffic>,
    partitioned: Option<Traffic>,
    rewrite: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, Default)]
struct Connection {
    /// Unknown until it has sent a telling command.
    kind: Option<Traffic>,
    silenced: bool,
    closed: bool,
    holding: bool,
}

impl Connection {
    fn is(self, traffic: Option<Traffic>) -> bool {
        traffic.is_some_and(|traffic| traffic == Traffic::All || self.kind == Some(traffic))
    }

    fn learn_kind(&mut self, request: &[u8]) {
        // A greeting may share its write with the first telling command.
        let text = format!("\r\n{}", String::from_utf8_lossy(request));
        let mut names = text.split("\r\n*").filter_map(|command| command.lines().nth(2));
        self.kind = names.find_map(|name| match name {
            "SUBSCRIBE" => Some(Traffic::Subscriptions),
            "TIME" => Some(Traffic::Heartbeats),
            "AUTH" | "SELECT" | "INFO" | "HELLO" => None,
            _ => Some(Traffic::Data),
        });
    }
}

impl Proxy {
    /// Starts a proxy that passes everything on.
    #[must_use]
    pub fn start(redis: &Redis) -> Self {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        listener.set_nonblocking(true).expect("a socket option");
        let port = listener.local_addr().expect("a bound socket").port();
        let rules = watch::Sender::new(Rules { upstream: redis.port(), ..Rules::default() });
        let link_free_at = [(); 2].map(|()| Mutex::new(Instant::now()));
        let shared = Arc::new(Shared { rules, connections: Mutex::default(), link_free_at });
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.expect("a tokio runtime");
        runtime.spawn(accept(listener, shared.clone()));
        Self { port, shared, runtime: Some(runtime) }
    }

    /// `127.0.0.1:PORT`, as log lines and errors show it.
    #[must_use]
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// `redis://127.0.0.1:PORT`.
    #[must_use]
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// [`patient_config`] for the server behind this proxy.
    #[must_use]
    pub fn config(&self) -> Config {
        patient_config(self.url())
    }

    /// Delays all bytes by this much in each direction.
    pub fn delay(&self, delay: Duration) {
        self.shared.rules.send_modify(|rules| rules.delay = delay);
    }

    /// Delays only what the server sends on these connections.
    pub fn delay_replies(&self, traffic: Traffic, delay: Duration) {
        self.shared.rules.send_modify(|rules| rules.late_replies = Some((traffic, delay)));
    }

    /// Puts all connections on one link with this rate in each direction, which they share fairly.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.shared.rules.send_modify(|rules| rules.bytes_per_second = Some(bytes_per_second));
    }

    /// Passes on what the server sends one byte at a time, with this pause before each.
    pub fn trickle(&self, traffic: Traffic, pause: Duration) {
        self.shared.rules.send_modify(|rules| rules.trickle = Some((traffic, pause)));
    }

    /// Keeps what the server sends until [`Self::heal`]. Requests still arrive.
    pub fn hold_replies(&self, traffic: Traffic) {
        self.shared.rules.send_modify(|rules| rules.held = Some(traffic));
    }

    /// Whether a reply is being held.
    #[must_use]
    pub fn is_holding(&self) -> bool {
        self.shared.connections().iter().any(|connection| connection.borrow().holding)
    }

    /// Closes the open connections. New ones work.
    pub fn close(&self, traffic: Traffic) {
        self.change(traffic, |connection| connection.closed = true);
    }

    /// Drops all that the open connections carry, for good and without a sign. New ones work.
    pub fn silence(&self, traffic: Traffic) {
        self.change(traffic, |connection| connection.silenced = true);
    }

    /// Silences the open connections, and also new ones until [`Self::heal`].
    pub fn partition(&self, traffic: Traffic) {
        self.shared.rules.send_modify(|rules| rules.partitioned = Some(traffic));
        self.silence(traffic);
    }

    /// Sends new connections to another server, as a changed DNS record would.
    pub fn redirect(&self, redis: &Redis) {
        self.shared.rules.send_modify(|rules| rules.upstream = redis.port());
    }

    /// Overwrites `text` with `with`, which is as long, wherever one read of a request holds it.
    pub fn rewrite(&self, text: &'static str, with: &'static str) {
        assert_eq!(text.len(), with.len(), "the protocol counts bytes");
        self.shared.rules.send_modify(|rules| rules.rewrite = Some((text, with)));
    }

    /// Releases held replies, and ends any delay, throttle, trickle, partition and rewriting.
    pub fn heal(&self) {
        self.shared
            .rules
            .send_modify(|it| *it = Rules { upstream: it.upstream, ..Rules::default() });
    }

    /// How many connections are open.
    #[must_use]
    pub fn connections(&self, traffic: Traffic) -> usize {
        self.shared.connections().iter().filter(|it| it.borrow().is(Some(traffic))).count()
    }

    /// How many silenced connections their client has yet to give up.
    #[must_use]
    pub fn silenced(&self) -> usize {
        self.shared.connections().iter().filter(|it| it.borrow().silenced).count()
    }

    fn change(&self, traffic: Traffic, change: impl Fn(&mut Connection)) {
        for connection in self.shared.connections().iter() {
            if connection.borrow().is(Some(traffic)) {
                connection.send_modify(&change);
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Shared {
    fn connections(&self) -> MutexGuard<'_, Vec<Arc<watch::Sender<Connection>>>> {
        self.connections.lock().expect("no panic under the lock")
    }
}

async fn accept(listener: std::net::TcpListener, shared: Arc<Shared>) {
    let listener = TcpListener::from_std(listener).expect("a listening socket");
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(serve(client, shared.clone()));
    }
}

async fn serve(client: TcpStream, shared: Arc<Shared>) -> std::io::Result<()> {
    let upstream = shared.rules.borrow().upstream;
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let connection = Arc::new(watch::Sender::new(Connection::default()));
    shared.connections().push(connection.clone());
    let (from_client, to_client) = client.into_split();
    let (from_server, to_server) = server.into_split();
    let pipe = |direction| Pipe {
        direction,
        rules: &shared.rules,
        connection: &connection,
        link_free_at: &shared.link_free_at[direction as usize],
    };
    let mut changes = connection.subscribe();
    tokio::select! {
        () = pipe(Direction::Requests).carry(from_client, to_server) => {}
        () = pipe(Direction::Replies).carry(from_server, to_client) => {}
        _ = changes.wait_for(|connection| connection.closed) => {}
    }
    shared.connections().retain(|other| !Arc::ptr_eq(other, &connection));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Requests,
    Replies,
}

/// One direction of one connection.
struct Pipe<'a> {
    direction: Direction,
    rules: &'a watch::Sender<Rules>,
    connection: &'a watch::Sender<Connection>,
    link_free_at: &'a Mutex<Instant>,
}

impl Pipe<'_> {
    async fn carry(self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
        let (queue, mut queued) = mpsc::channel(1024);
        let pipe = &self;
        let read = async move {
            let mut buffer = vec![0; CHUNK];
            while let Ok(count @ 1..) = from.read(&mut buffer).await {
                let rules = *pipe.rules.borrow();
                pipe.connection.send_modify(|connection| {
                    if pipe.direction == Direction::Requests && connection.kind.is_none() {
                        connection.learn_kind(&buffer[..count]);
                    }
                    connection.silenced |= connection.is(rules.partitioned);
                });
                if let (Direction::Requests, Some((text, with))) = (pipe.direction, rules.rewrite) {
                    overwrite(&mut buffer[..count], text.as_bytes(), with.as_bytes());
                }
                let is_late = |&(traffic, _): &(Traffic, _)| {
                    pipe.direction == Direction::Replies
                        && pipe.connection.borrow().is(Some(traffic))
                };
                let delay = rules.late_replies.filter(is_late).map_or(rules.delay, |(_, it)| it);
                let _ = queue.send((Instant::now() + delay, buffer[..count].to_vec())).await;
            }
        };
        let write = async move {
            while let Some((due, bytes)) = queued.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                if pipe.pass_on(&bytes, &mut to).await.is_err() {
                    break;
                }
            }
            if pipe.direction == Direction::Replies && pipe.connection.borrow().silenced {
                // Not even the server's close gets through.
                std::future::pending::<()>().await;
            }
        };
        tokio::join!(read, write);
    }

    async fn pass_on(&self, mut bytes: &[u8], to: &mut OwnedWriteHalf) -> std::io::Result<()> {
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(self.travel(bytes.len()).await);
            self.wait_while_held().await;
            let Connection { silenced, closed, .. } = *self.connection.borrow();
            if !silenced && !closed {
                to.write_all(piece).await?;
            }
            bytes = rest;
        }
        Ok(())
    }

    /// Waits until some of `length` bytes have crossed the link, and says how many.
    async fn travel(&self, length: usize) -> usize {
        let (rules, connection) = (*self.rules.borrow(), *self.connection.borrow());
        if let (Direction::Replies, Some((traffic, pause))) = (self.direction, rules.trickle)
            && connection.is(Some(traffic))
        {
            sleep(pause).await;
            return 1;
        }
        let Some(rate) = rules.bytes_per_second else { return length };
        let most = usize::try_from((SLICE * rate).as_secs()).unwrap_or(length);
        let length = most.clamp(1, length);
        // A connection books one piece at a time, so the busy ones take turns.
        let arrival = {
            let mut free_at = self.link_free_at.lock().expect("no panic under the lock");
            *free_at = (*free_at).max(Instant::now() - SLICE);
            *free_at += Duration::from_secs(length as u64) / rate;
            *free_at
        };
        if arrival > Instant::now() {
            sleep_until(arrival).await;
        }
        length
    }

    async fn wait_while_held(&self) {
        let (rules, connection) = (*self.rules.borrow(), *self.connection.borrow());
        if self.direction == Direction::Replies && connection.is(rules.held) {
            self.connection.send_modify(|connection| connection.holding = true);
            let _ = self.rules.subscribe().wait_for(|rules| !connection.is(rules.held)).await;
            self.connection.send_modify(|connection| connection.holding = false);
        }
    }
}

fn overwrite(bytes: &mut [u8], text: &[u8], with: &[u8]) {
    for start in 0..bytes.len() {
        if bytes[start..].starts_with(text) {
            bytes[start..][..with.len()].copy_from_slice(with);
        }
    }
}
