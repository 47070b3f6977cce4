//! Finding a route to a daemon by trying all of its addresses.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use trunkline_bootstrap::limits;

use super::greeting::{Greeting, scoped_addresses};
use super::secure::{Keys, Receiver, Sender};
use crate::resources::spawn_thread;

/// The head start of each address over the next, unless there are many.
const STAGGER: Duration = Duration::from_millis(150);
/// Every address has been tried after this long.
const ROUND: Duration = Duration::from_millis(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Once the port that used to answer is closed, how long other routes have to prove it wrong.
const REFUSED_GRACE: Duration = Duration::from_millis(700);

pub struct Dialler {
    keys: Arc<Keys>,
    daemon: Greeting,
    last_used: Option<SocketAddr>,
}

pub enum Unreachable {
    /// The host answers, but the daemon no longer listens.
    Died,
    /// Each address with what happened, one to a line.
    NoRoute(String),
}

impl Dialler {
    pub fn new(keys: Arc<Keys>, daemon: Greeting) -> Self {
        Self {
            keys,
            daemon,
            last_used: None,
        }
    }

    fn candidates(&self) -> Vec<SocketAddr> {
        let (own, port) = (scoped_addresses(), self.daemon.port);
        let mut candidates = Vec::new();
        for &address in &self.daemon.addresses {
            match address {
                IpAddr::V6(v6) if v6.is_unicast_link_local() => {
                    let scopes = own
                        .iter()
                        .map(|&(_, scope)| scope)
                        .filter(|&scope| scope != 0);
                    candidates.extend(
                        scopes.map(|scope| SocketAddr::V6(SocketAddrV6::new(v6, port, 0, scope))),
                    );
                }
                _ => candidates.push(SocketAddr::new(address, port)),
            }
        }
        if self.daemon.addresses.is_empty() {
            candidates.push((Ipv4Addr::LOCALHOST, port).into());
        }
        // An address that we have too, such as a container bridge's, most likely leads back here.
        candidates
            .sort_by_key(|candidate| own.iter().any(|(address, _)| *address == candidate.ip()));
        // After a reset the old route is the likeliest, and it tells soonest of a dead daemon.
        candidates.sort_by_key(|&candidate| Some(candidate) != self.last_used);
        candidates
    }

    /// Returns the first connection on which the daemon proves who it is.
    pub fn dial(&mut self, patience: Duration) -> Result<(Sender, Receiver), Unreachable> {
        let mut deadline = Instant::now() + patience;
        let mut died = false;
        let (results, finished) = channel();
        let candidates = self.candidates();
        let stagger = STAGGER.min(ROUND / candidates.len().max(1) as u32);
        let turns = (0..).map(|turn| Instant::now() + stagger * turn);
        // When each address is due; those being tried are absent.
        let mut due: Vec<_> = turns.zip(candidates).collect();
        let mut outcomes: BTreeMap<_, _> = due
            .iter()
            .map(|&(_, address)| (address, "no answer".to_owned()))
            .collect();
        while let now = Instant::now()
            && now < deadline
        {
            for (_, address) in due.extract_if(.., |(at, _)| *at <= now) {
                let (keys, peer, results) = (self.keys.clone(), self.daemon.key, results.clone());
                let attempt = move || {
                    let socket = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
                    let _ = results
                        .send((address, socket.and_then(|s| keys.handshake(s, &peer, true))));
                };
                if spawn_thread(attempt.clone()).is_err() {
                    attempt();
                }
            }
            let wake = due
                .iter()
                .fold(deadline, |soonest, &(at, _)| soonest.min(at));
            match finished.recv_timeout(wake.saturating_duration_since(now)) {
                Ok((address, Ok(connection))) => {
                    self.last_used = Some(address);
                    return Ok(connection);
                }
                Ok((address, Err(error))) => {
                    if error.kind() == ErrorKind::ConnectionRefused
                        && self.last_used == Some(address)
                    {
                        died = true;
                        deadline = deadline.min(Instant::now() + REFUSED_GRACE);
                    }
                    outcomes.insert(address, describe(&error));
                    due.push((Instant::now() + RETRY_PAUSE, address));
                }
                Err(_) => {}
            }
        }
        let lines = outcomes
            .iter()
            .map(|(address, outcome)| format!("\n  {address}: {outcome}"));
        Err(if died {
            Unreachable::Died
        } else {
            Unreachable::NoRoute(lines.collect())
        })
    }
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::TimedOut | ErrorKind::WouldBlock => "no answer".to_owned(),
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof => "something else answered".to_owned(),
        kind => limits::remedy(error).unwrap_or_else(|| kind.to_string()),
    }
}
