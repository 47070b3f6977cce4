//! Stands in for a daemon of the large job, for the daemons below it, and for all their ranks.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::{env, fs, thread};

use trunkline_bootstrap::traffic::{PeerTotals, TrafficTotals};
use trunkline_bootstrap::wire::Message;
use trunkline_bootstrap::{Identity, ranges};
use trunkline_net::noise::{KeyPair, NoiseStream};
use trunkline_net::{Acceptor, Listener, wait};

use super::workload::{self, PER_HOST, POPULAR, RANKS};
use crate::deadlock::abridge;
use crate::local::trimmed_totals;
use crate::protocol::{Addressed, ExitCause, HostId, Order, Published, RankId, Report, Stage};
use crate::remote::connect::{handshake, new_socket};
use crate::remote::contact::{ContactInfo, VERSION};
use crate::remote::oob::OobChannel;
use crate::store::{Client, Store};

/// Its ranks fetch every modex entry, as under the cm PML. Its parent is the real daemon.
const GREEDY: HostId = 2;
/// Its traffic is counted. It is an ordinary child of the real daemon.
const OBSERVED: HostId = 3;

#[derive(Debug, Default)]
pub struct Counts {
    /// What [`OBSERVED`] is sent up to the end of the first fence, and in the whole job.
    pub bytes_to_start: AtomicUsize,
    pub bytes_in_all: AtomicUsize,
    /// How often the host of [`POPULAR`] is asked for its entry.
    pub popular_lookups: AtomicUsize,
}

/// Serves the children of one parent. It writes their contact line to `files` with the extension
/// `contact`, and reads the parent's key from that with `key`.
pub fn listen(files: &Path, counts: Arc<Counts>) {
    let listener = Listener::on_network(Some(Ipv4Addr::LOCALHOST.into()), 0, new_socket).unwrap();
    let keys = KeyPair::generate().unwrap();
    let contact = ContactInfo {
        version: VERSION.to_owned(),
        node: "-".to_owned(),
        key: keys.public,
        port: listener.port,
        addresses: vec![Ipv4Addr::LOCALHOST.into()],
    };
    fs::write(files.with_extension("contact"), format!("{contact}\n")).unwrap();
    let key_file = files.with_extension("key");
    let mut pending = Acceptor::default();
    thread::spawn(move || {
        loop {
            let mut interests = pending.interests();
            interests.push(listener.interest());
            wait(&interests, None).unwrap();
            let starter = hex::FromHex::from_hex(&fs::read(&key_file).unwrap()[..64]).unwrap();
            let parent = KeyPair::from_seed(&keys.shared_seed(&starter).unwrap()).unwrap();
            let accepted =
                (listener.accept()).and_then(|it| handshake(it, &keys, &parent.public, false));
            let _ = pending.admit(accepted, 128);
            while let Some(stream) = pending.poll(|_| true) {
                let counts = counts.clone();
                thread::spawn(move || serve(stream, counts));
            }
        }
    });
}

fn serve(stream: NoiseStream, counts: Arc<Counts>) {
    // The connection must outlast a busy machine, since a new one could not be told from the others.
    stream.socket().set_tcp_user_timeout(None).unwrap();
    let (channel, (sender, orders)) = (OobChannel::default(), mpsc::channel::<Addressed>());
    let receiving = channel.clone();
    let deliver = move |addressed| sender.send(addressed).is_ok();
    thread::spawn(move || receiving.run(stream, receiving.supersede(), || (), deliver));
    let mut stand_in = StandIn {
        channel,
        counts,
        ..StandIn::default()
    };
    for addressed in orders {
        let is_observed = matches!(addressed.order, Order::Configure(OBSERVED, ..))
            || stand_in.hosts.start == OBSERVED;
        if is_observed {
            let bytes = postcard::to_stdvec(&addressed).unwrap().len();
            stand_in.counts.bytes_in_all.fetch_add(bytes, Relaxed);
        }
        if !stand_in.obey(addressed) {
            return stand_in.channel.hang_up();
        }
    }
}

#[derive(Default)]
struct StandIn {
    channel: OobChannel,
    counts: Arc<Counts>,
    hosts: Range<HostId>,
    job: u64,
    /// Only to pace the requests, as a daemon's does.
    store: Store,
    unanswered: usize,
}

fn key(rank: u32) -> String {
    format!("trunkline-{rank}-0")
}

fn rank_of(key: &str) -> u32 {
    key.split('-').nth(1).unwrap().parse().unwrap()
}

fn value(rank: u32) -> String {
    hex::encode(rank.to_be_bytes()).repeat(100) + "."
}

fn ranks_on(hosts: Range<HostId>) -> Range<u32> {
    hosts.start * PER_HOST..RANKS.min(hosts.end * PER_HOST)
}

impl StandIn {
    fn report(&self, report: Report) {
        self.channel.send(&Some(report));
    }

    fn for_each_host(&self, report: impl Fn(HostId) -> Report) {
        self.hosts
            .clone()
            .for_each(|host| self.report(report(host)));
    }

    fn ranks(&self) -> impl Iterator<Item = RankId> + use<> {
        ranks_on(self.hosts.clone()).map(|rank| RankId { world: 0, rank })
    }

    /// Returns whether more is to come.
    fn obey(&mut self, Addressed { to, order }: Addressed) -> bool {
        match order {
            Order::Configure(id, below, _) => self.hosts = id..id + 1 + below.len() as u32,
            Order::Count { .. } => self.for_each_host(|host| Report::Counted(host, [PER_HOST; 2])),
            Order::Assign(share) => {
                let host = to.unwrap();
                assert!(ranks_on(host..host + 1).eq(share.ranks));
            }
            Order::Start(world) => {
                self.job = world.identity.parse::<Identity>().unwrap().job_id;
                let pids = self.ranks().map(|id| (id, 1)).collect();
                self.report(Report::Executables(vec![("/bin/app".into(), pids)]));
                self.for_each_host(|host| Report::Started(host, 0, None));
                let keys = |host| Published::Keys(ranks_on(host..host + 1).map(key).collect());
                self.for_each_host(|host| Report::Arrived(host, 0, keys(host)));
            }
            Order::Release(..) => self.want_entries(),
            Order::LookUp(_, keys) => {
                let popular = keys.iter().filter(|it| rank_of(it) == POPULAR).count();
                self.counts.popular_lookups.fetch_add(popular, Relaxed);
                let answer = |key: String| (key.clone(), Some(value(rank_of(&key))));
                self.report(Report::Found(
                    to.unwrap(),
                    0,
                    keys.into_iter().map(answer).collect(),
                ));
            }
            Order::Answers(_, mut answers) => {
                for (key, found) in &mut answers {
                    assert_eq!(found.take(), Some(value(rank_of(key))));
                }
                self.unanswered -= answers.len();
                self.store.on_answers(answers);
                self.fetch();
            }
            Order::RequestSnapshots(round) => {
                for id in self.ranks() {
                    let mut snapshot = Box::new(workload::snapshot(self.job, id.rank, 32));
                    abridge(&mut snapshot, RANKS);
                    self.report(Report::Snapshot(round, id, snapshot));
                }
                self.for_each_host(Report::Stalled);
            }
            Order::Locate(round) => self.for_each_host(|host| {
                let pid = |rank| (RankId { world: 0, rank }, 1000 + 3 * rank as i32);
                let pids = ranks_on(host..host + 1).map(pid).collect();
                Report::Locations(round, host, vec![(vec!["at main (a.c:1)".into()], pids)])
            }),
            Order::End(..) => self.end(),
            Order::Exit => return false,
            _ => {}
        }
        true
    }

    fn want_entries(&mut self) {
        if self.hosts.start == OBSERVED {
            let bytes = self.counts.bytes_in_all.load(Relaxed);
            self.counts.bytes_to_start.store(bytes, Relaxed);
        }
        let is_far = |id: RankId| move |peer: &u32| peer / PER_HOST != id.rank / PER_HOST;
        let far = |id: RankId| workload::neighbours(id.rank).filter(is_far(id));
        let wanted: BTreeSet<_> = match self.hosts.start {
            GREEDY => (0..RANKS).collect(),
            _ => self.ranks().flat_map(far).chain([0]).collect(),
        };
        let others = wanted.into_iter().filter(|&rank| rank != POPULAR);
        let most = match self.hosts.start {
            _ if env::var_os("TRUNKLINE_WHOLE_SUITES").is_some() => usize::MAX,
            // That is more than a cache holds.
            GREEDY => 25_000,
            _ => 600,
        };
        let others = others.take(most);
        let keys = Vec::from_iter([POPULAR].into_iter().chain(others).map(key));
        self.unanswered = keys.len();
        self.store.get(Client::Rank(0), keys);
        self.fetch();
    }

    fn fetch(&mut self) {
        let keys = self.store.take_missing();
        if !keys.is_empty() {
            self.report(Report::Fetch(self.hosts.start, 0, keys));
        }
        if self.unanswered > 0 {
            return;
        }
        for id in self.ranks() {
            for (peers, text) in workload::explanation(id.rank) {
                let line = Message::new("explain").with("peers", ranges::format(peers));
                self.report(Report::Request(
                    id,
                    line.with_text("text", &text).to_string(),
                ));
            }
            self.report(Report::Request(id, Message::new("explained").to_string()));
        }
        self.for_each_host(Report::Stalled);
    }

    fn end(&self) {
        for id in self.ranks() {
            let peer = |peer| PeerTotals {
                peer,
                sent: [1, workload::bytes(id.rank, peer)],
                fetched: [0, 0],
                route: 0,
            };
            let totals = TrafficTotals {
                seconds: 60.0 + 1.0 / f64::from(id.rank),
                waiting_seconds: 1.0 / f64::from(id.rank),
                sizes: vec![(1 << 20, [26, 26 << 19])],
                peers: workload::neighbours(id.rank).map(peer).collect(),
                records: vec![workload::event(id.rank)],
            };
            let counted = trimmed_totals(totals, Some(workload::profile(id.rank)), workload::RANKS);
            self.report(Report::Traffic(id, Box::new(counted)));
            self.report(Report::Ended(
                id,
                ExitCause::Signalled(libc::SIGTERM),
                Stage::Joined,
            ));
        }
        self.channel.send(&None::<Report>);
    }
}
