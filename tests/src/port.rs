//! Loopback ports that stay ours while nothing listens on them.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A cluster node also listens this far above its port.
const BUS_OFFSET: u16 = 10_000;

/// A free TCP port. Nothing listens on it, so it also serves as the address of a dead server.
pub struct Port {
    number: u16,
    /// Other test processes see the UDP port of the same number taken.
    _claim: UdpSocket,
}

impl Port {
    /// Picks one below the range that the system gives to outgoing connections.
    #[must_use]
    pub fn reserve() -> Self {
        let is_free = |number| TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok();
        let claim = |number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            (is_free(number) && is_free(number + BUS_OFFSET))
                .then_some(Self { number, _claim: claim })
        };
        (0..1000).find_map(|_| claim(fastrand::u16(12_000..22_000))).expect("a free port")
    }

    /// The port's number.
    #[must_use]
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:PORT`.
    #[must_use]
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }

    /// `redis://127.0.0.1:PORT`.
    #[must_use]
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }
}
