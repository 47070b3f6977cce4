//! The exchange of business cards between two groups in different jobs, of which at first only the
//! leaders can reach each other. After [`exchange_cards`] every member can reach every other.
//!
//! In each of three rounds a leader gathers a part from every member, swaps them with the other
//! leader and tells its group. A failure anywhere takes the place of the parts, so all fail
//! together. Business cards hold secrets, so whatever travels as an MPI message is sealed.

use serde::{Serialize, de::DeserializeOwned};
use trunkline_framework::block_on;
use trunkline_framework::dpm::{Connection, ProcRefs, business_card, seal, unseal};

use crate::raw::error::as_class;
use crate::raw::group_comm::{CallId, GroupComm, stable_hash};
use crate::raw::{Class, Error, FtClass, Group, Peer, Result, job};

/// A leader's way to the other.
pub enum LeaderLink {
    Socket(Box<Connection>),
    /// The group of both leaders, and the other one.
    Messages(GroupComm, Peer),
}

/// The other group.
pub struct RemoteGroup {
    pub group: Group,
    /// The same in both groups.
    pub call_id: u64,
    /// Keeps the other group known until a communicator does.
    _procs: ProcRefs,
}

/// An error as it travels: the index of its class, among those of ULFM after the others, and its message.
type Failure = (usize, String);

fn encode<T: Serialize>(outcome: &Result<T>) -> Vec<u8> {
    let index = |error: &Error| match error.ft_class() {
        Some(class @ FtClass::Revoked) => Class::ALL.len() + class as usize,
        _ => error.class() as usize,
    };
    let failure = |error: &Error| (index(error), error.message().to_owned());
    let outcome = outcome.as_ref().map_err::<Failure, _>(failure);
    postcard::to_stdvec(&outcome).unwrap_or_default()
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let foreign = "the other job runs another release of Trunkline";
    postcard::from_bytes(bytes).map_err(|_| Error::new(Class::Other, foreign))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    parse::<Result<T, Failure>>(bytes)?.map_err(|(class, message)| {
        match class == Class::ALL.len() + FtClass::Revoked as usize {
            true => Error::of_ft_class(FtClass::Revoked, message),
            false => Error::new(*Class::ALL.get(class).unwrap_or(&Class::Other), message),
        }
    })
}

/// Takes `bytes` as what a leader hears in each round.
#[cfg(fuzzing)]
pub fn fuzz_card_exchange(bytes: &[u8]) {
    fn pass_on<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
        let passed = encode(&decode::<Vec<T>>(bytes));
        assert_eq!(encode(&decode::<Vec<T>>(&passed)), passed);
    }
    pass_on::<(u64, u64)>(bytes);
    pass_on::<Vec<u8>>(bytes);
}

/// A `GroupComm` carries words.
fn wrap(bytes: &[u8]) -> Result<Vec<u64>> {
    let framed = postcard::to_stdvec(&seal(bytes)?).unwrap_or_default();
    Ok(bytemuck::pod_collect_to_vec(&framed))
}

fn unwrap(sender: Peer, words: &[u64]) -> Result<Vec<u8>> {
    let sealed: Vec<u8> = parse(bytemuck::cast_slice(words))?;
    Ok(unseal(sender, &sealed)?)
}

impl LeaderLink {
    fn swap(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::Socket(socket) => socket.swap(bytes).map_err(as_class(Class::ProcAborted)),
            Self::Messages(group_comm, other) => {
                unwrap(*other, &block_on(group_comm.swap(&wrap(bytes)?))?)
            }
        }
    }
}

struct Side<'a> {
    group: &'a Group,
    leader: i32,
    group_comm: GroupComm,
    /// Only the leader has one, or the reason why it has none.
    link: Option<Result<LeaderLink>>,
}

impl Side<'_> {
    /// Returns the parts of this group and of the other, by rank.
    fn round<T: Serialize + DeserializeOwned>(&mut self, part: Result<T>) -> Result<[Vec<T>; 2]> {
        let message = match self.link {
            Some(_) => None,
            None => Some((self.leader as u32, wrap(&encode(&part))?)),
        };
        let messages = block_on(self.group_comm.sparse_alltoall(message.as_slice()));
        let (root, leader) = (self.leader as usize, self.group.peer(self.leader)?);
        let Some(link) = &mut self.link else {
            messages?;
            let both = block_on(self.group_comm.broadcast(root, Vec::new()))?;
            return decode(&unwrap(leader, &both)?);
        };
        let senders = self.group.members().filter(|&member| member != leader);
        let own: Result<Vec<T>> = messages.and_then(|messages| {
            let mut parts: Vec<Result<T>> = (senders.zip(&messages))
                .map(|(sender, message)| decode(&unwrap(sender, message)?))
                .collect();
            parts.insert(root, part);
            parts.into_iter().collect()
        });
        let link = link.as_mut().map_err(|error| error.clone());
        let theirs = link.and_then(|link| decode(&link.swap(&encode(&own))?));
        let both = own.and_then(|own| Ok([own, theirs?]));
        // A death that fails this also fails the next step, in which the other leader hears of it.
        let _told = block_on(self.group_comm.broadcast(root, wrap(&encode(&both))?));
        both
    }
}

/// Makes every member of `group` a peer of every member of the group across the leader's `link`.
pub fn exchange_cards(
    group: &Group,
    leader: i32,
    call_id: CallId,
    link: Option<Result<LeaderLink>>,
) -> Result<RemoteGroup> {
    let mut side = Side {
        group,
        leader,
        group_comm: GroupComm::new(group, call_id)?,
        link,
    };
    let host = job()?.host;
    let [own, theirs] = side.round(Ok((host, call_id.hash)))?;
    let one_host = own.iter().chain(&theirs).all(|part| part.0 == host);
    let call_id = stable_hash(&own).wrapping_add(stable_hash(&theirs));

    let [_, cards] = side.round(business_card(!one_host).map_err(Error::from))?;
    let mut procs = ProcRefs::default();
    let admitted = cards.iter().map(|card| Ok(procs.admit(card)?));
    let admitted: Result<Vec<Peer>> = admitted.collect();

    // Frames from a process that is not admitted yet would be dropped.
    side.round(admitted.as_ref().map(drop).map_err(Error::clone))?;
    procs.connect();
    Ok(RemoteGroup {
        group: group.derive(admitted?),
        call_id,
        _procs: procs,
    })
}
