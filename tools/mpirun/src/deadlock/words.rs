//! Describes what each rank is doing, with one line for ranks that are doing the same.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use trunkline_bootstrap::snapshot::{
    Cause, Communicator, Direction, NearMiss, RANK_BITS, Snapshot, Transfer, Wait,
};

use super::processes;
use super::state::{JobState, RankState, name_ranks};
use crate::protocol::{ProcState, RankId};

/// The ranks of further groups are only listed.
const MOST_GROUPS: usize = 16;
/// Peers are named relative to the rank only if that lets this many ranks share their words.
const LEAST_RELATIVE: usize = 4;

/// One rank's description, with peers named plainly and relative to it. A large job has no room for
/// the words, so only their hashes are kept.
struct Description {
    rank: RankId,
    hashes: [u64; 2],
    waits: bool,
    is_relative: bool,
}

impl Description {
    fn hash(&self) -> u64 {
        self.hashes[usize::from(self.is_relative)]
    }
}

fn lines(
    state: &JobState,
    rank: RankId,
    snapshot: Option<&Snapshot>,
    is_relative: bool,
) -> Vec<String> {
    let ring = is_relative.then(|| state.world_size(rank.world));
    match snapshot {
        Some(snapshot) => Speaker { state, rank, ring }.snapshot(snapshot),
        None => vec![from_outside(&state.ranks[&rank]).to_owned()],
    }
}

/// The ranks' descriptions, with equal ones together in the order of their ranks.
fn descriptions(state: &JobState) -> Vec<Description> {
    let hasher = RandomState::new();
    let describe = |(&rank, rank_state): (&RankId, &RankState)| {
        let snapshot = rank_state.snapshot();
        Description {
            rank,
            hashes: [false, true]
                .map(|way| hasher.hash_one(lines(state, rank, snapshot.as_ref(), way))),
            waits: snapshot.is_some_and(|it| !it.waits.is_empty()),
            is_relative: false,
        }
    };
    let mut descriptions: Vec<_> = state.ranks.iter().map(describe).collect();
    let shares = [0, 1].map(|way| {
        let mut shares = HashMap::<u64, usize>::new();
        (descriptions.iter()).for_each(|it| *shares.entry(it.hashes[way]).or_default() += 1);
        shares
    });
    for description in &mut descriptions {
        let [plain, relative] = [0, 1].map(|way| shares[way][&description.hashes[way]]);
        description.is_relative = relative > plain.max(LEAST_RELATIVE - 1);
    }
    descriptions.sort_unstable_by_key(|it| (it.hash(), it.rank));
    descriptions
}

/// A heading and further lines for each group of ranks, in the order of their first ranks.
pub fn groups(state: &JobState) -> Vec<String> {
    let descriptions = descriptions(state);
    let mut groups: Vec<_> = descriptions.chunk_by(|a, b| a.hash() == b.hash()).collect();
    // A rank that is not waiting is the likeliest cause, so it must not be the one left out.
    groups.sort_unstable_by_key(|group| (group[0].waits, group[0].rank));
    let shown = groups.len().min(MOST_GROUPS);
    let (groups, rest) = groups.split_at_mut(shown);
    groups.sort_by_key(|group| group[0].rank);

    let mut report = Vec::new();
    for group in groups {
        let (
            Description {
                rank, is_relative, ..
            },
            ranks,
        ) = (&group[0], group.iter().map(|it| it.rank));
        let lines = lines(state, *rank, state.snapshot(*rank).as_ref(), *is_relative);
        let host = state.host_name(*rank);
        let host = host.filter(|_| ranks.clone().all(|rank| state.host_name(rank) == host));
        let host = host.map_or(String::new(), |host| format!(" on {host}"));
        let places = processes::describe(state, &Vec::from_iter(ranks.clone()));
        report.push(format!("{}{host}: {}", name_ranks(ranks), lines[0]));
        report.extend((lines[1..].iter().chain(&places)).map(|line| format!("    {line}")));
    }
    if !rest.is_empty() {
        let ranks = name_ranks(rest.iter().copied().flatten().map(|it| it.rank));
        report.push(format!("{ranks}: in {} further states", rest.len()));
    }
    report
}

/// What is said of a rank that has sent no snapshot.
fn from_outside(rank_state: &RankState) -> &'static str {
    let RankState::Process(proc_state) = rank_state else {
        return "unknown, since the host does not answer";
    };
    match proc_state {
        ProcState::Uninitialised => "outside MPI, before MPI_Init",
        ProcState::Initialising => "in MPI_Init, waiting for the other ranks",
        ProcState::Running => "outside MPI, running",
        ProcState::Sleeping => "outside MPI, asleep or in a system call",
        ProcState::Stopped => "stopped by a signal or a debugger",
        ProcState::Foreign => "using another MPI library",
        ProcState::Finalized => "outside MPI, after MPI_Finalize",
        ProcState::Ended => "ended",
    }
}

pub fn name_communicator(communicator: &Communicator) -> String {
    let Communicator { identity, size, .. } = communicator;
    match communicator.name.as_str() {
        "" => format!("communicator {:04x} of {size} ranks", *identity as u16),
        name @ ("MPI_COMM_WORLD" | "MPI_COMM_SELF") => name.to_owned(),
        name => format!("communicator {name:?}"),
    }
}

/// What follows the name of a collective.
pub fn with_root(root: Option<u32>) -> String {
    root.map_or(String::new(), |root| format!(" with root {root}"))
}

/// Speaks of one rank.
struct Speaker<'a> {
    state: &'a JobState,
    rank: RankId,
    /// The size of its world, if peers are to be named by their distance round it.
    ring: Option<u32>,
}

impl Speaker<'_> {
    /// There is at least one line.
    fn snapshot(&self, snapshot: &Snapshot) -> Vec<String> {
        let mut lines: Vec<_> = snapshot.waits.iter().map(|wait| self.wait(wait)).collect();
        lines.sort();
        lines.dedup();
        lines
            .iter_mut()
            .skip(1)
            .for_each(|line| line.insert_str(0, "another thread: "));
        if lines.is_empty() {
            lines.push(match &snapshot.latest_call {
                Some(call) => format!("not blocked, but calling {call}"),
                None => "not blocked, but calling MPI".to_owned(),
            });
        }
        // A wait for one transfer names it already, and a collective's own are of no interest.
        let is_named =
            |wait: &Wait| matches!(wait.cause, Cause::Transfer(_) | Cause::Collective(_));
        let named = snapshot.waits.iter().filter(|wait| is_named(wait)).count();
        let mut pending: Vec<_> = snapshot.pending.iter().collect();
        let unlisted = snapshot.pending_count.saturating_sub(pending.len());
        if named > 0 {
            let awaited = |transfer: &Transfer| {
                let is_it =
                    |wait: &Wait| matches!(&wait.cause, Cause::Transfer(it) if it == transfer);
                snapshot.waits.iter().any(is_it)
            };
            pending.retain(|transfer| !transfer.internal && !awaited(transfer));
        }
        let more = (unlisted > 0 && !pending.is_empty()).then(|| format!("and {unlisted} more"));
        let pending = pending.into_iter().map(|it| self.transfer(it)).chain(more);
        lines.extend(pending.map(|transfer| format!("pending: {transfer}")));
        lines.extend(snapshot.near_misses.iter().map(|it| self.near_miss(it)));
        lines
    }

    fn wait(&self, Wait { call, cause, .. }: &Wait) -> String {
        let (call, detail) = match cause {
            Cause::Transfer(transfer) => (call.clone(), format!(", {}", self.transfer(transfer))),
            Cause::Collective(collective) => {
                let entry = collective.entry;
                let function = entry.kind.function(entry.blocking);
                let root = with_root(entry.root);
                let place = format!("{root} on {}", name_communicator(&collective.communicator));
                match call {
                    Some(_) if !entry.blocking => {
                        (call.clone(), format!(", for {function}{place}"))
                    }
                    _ => (call.clone().or(Some(function)), place),
                }
            }
            Cause::Finalize => (Some("MPI_Finalize".to_owned()), String::new()),
            Cause::Outside => (call.clone(), ", waiting for another job".to_owned()),
            Cause::Anything => (call.clone(), String::new()),
        };
        format!("in {}{detail}", call.as_deref().unwrap_or("MPI"))
    }

    fn transfer(&self, transfer: &Transfer) -> String {
        let (verb, preposition) = match transfer.direction {
            Direction::Send => ("sending", "to"),
            Direction::Receive => ("receiving", "from"),
            Direction::Probe => ("probing for a message", "from"),
        };
        let mut text = format!(
            "{verb}{} {preposition} {}",
            bytes(transfer),
            self.envelope(transfer)
        );
        if !transfer.transport.is_empty() {
            text += &format!(" over {}", transfer.transport);
        }
        if transfer.matched {
            text += " (matched, and under way)";
        }
        text
    }

    fn near_miss(&self, NearMiss { message, differs }: &NearMiss) -> String {
        let fields = ["source", "tag", "communicator"].into_iter().zip(differs);
        let fields: Vec<_> = fields
            .filter_map(|(name, differs)| differs.then_some(name))
            .collect();
        format!(
            "unmatched:{} from {}, where the {} {}",
            bytes(message),
            self.envelope(message),
            fields.join(" and the "),
            if fields.len() == 1 {
                "differs"
            } else {
                "differ"
            },
        )
    }

    fn envelope(&self, transfer: &Transfer) -> String {
        let tag = match transfer.tag {
            _ if transfer.internal => String::new(),
            Some(tag) => format!(" with tag {tag}"),
            None => " with any tag".to_owned(),
        };
        let communicator = transfer.communicator.as_ref().map(name_communicator);
        let communicator = communicator.map_or(String::new(), |name| format!(" on {name}"));
        format!("{}{tag}{communicator}", self.peer(transfer.peer))
    }

    fn peer(&self, id: Option<u64>) -> String {
        let Some(id) = id else {
            return "any rank".to_owned();
        };
        match (self.state.rank_of(id), self.ring.map(i64::from)) {
            (None, _) => format!("rank {} of another job", id % (1 << RANK_BITS)),
            (Some(peer), Some(size)) if peer.world == self.rank.world => {
                let ahead = (i64::from(peer.rank) - i64::from(self.rank.rank)).rem_euclid(size);
                let behind = size - ahead;
                match if ahead > behind { -behind } else { ahead } {
                    0 => "itself".to_owned(),
                    distance => format!("own rank {distance:+}"),
                }
            }
            (Some(peer), _) => format!("rank {peer}"),
        }
    }
}

fn bytes(transfer: &Transfer) -> String {
    match transfer.bytes {
        None => String::new(),
        Some(1) => " 1 byte".to_owned(),
        Some(bytes) => format!(" {bytes} bytes"),
    }
}
