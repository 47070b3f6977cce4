//! How two groups whose leaders can talk come to know each other, member by member.
//!
//! In each of three rounds a leader gathers a part from every member, swaps them with the other
//! leader and tells its group. A failure anywhere takes the place of the parts, so all fail
//! together. Passports hold secrets, so whatever travels as an MPI message is sealed.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trunkline_framework::block_on;
use trunkline_framework::dpm::{Line, ProcRefs, business_card, seal, unseal};

use super::as_class;
use crate::raw::meeting::{Meeting, label};
use crate::raw::{Class, Error, Group, Peer, Result, job};

/// A leader's way to the other.
pub enum Bridge {
    Line(Box<Line>),
    /// A meeting of the two, and the other.
    Messages(Meeting, Peer),
}

/// The other group.
pub struct Acquaintance {
    pub remote: Group,
    /// The same in both groups.
    pub occasion: u64,
    /// Keeps the other group known until a communicator does.
    _hold: ProcRefs,
}

/// An error as it travels.
#[derive(Serialize, Deserialize)]
struct Failure {
    class: usize,
    message: String,
}

fn encode<T: Serialize>(outcome: &Result<T>) -> Vec<u8> {
    let outcome = outcome.as_ref().map_err(|error| Failure {
        class: error.class() as usize,
        message: error.message().to_owned(),
    });
    postcard::to_stdvec(&outcome).unwrap_or_default()
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let foreign = "the other job runs another release of Trunkline";
    postcard::from_bytes(bytes).map_err(|_| Error::new(Class::Other, foreign))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    parse::<Result<T, Failure>>(bytes)?.map_err(|Failure { class, message }| {
        Error::new(*Class::ALL.get(class).unwrap_or(&Class::Other), message)
    })
}

/// Takes `bytes` as what a leader hears in each round.
#[cfg(fuzzing)]
pub fn fuzz_introductions(bytes: &[u8]) {
    fn pass_on<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
        let passed = encode(&decode::<Vec<T>>(bytes));
        assert_eq!(encode(&decode::<Vec<T>>(&passed)), passed);
    }
    pass_on::<(u64, u64)>(bytes);
    pass_on::<Vec<u8>>(bytes);
}

/// Meetings carry words.
fn wrap(bytes: &[u8]) -> Result<Vec<u64>> {
    let framed = postcard::to_stdvec(&seal(bytes)?).unwrap_or_default();
    Ok(bytemuck::pod_collect_to_vec(&framed))
}

fn unwrap(sender: Peer, words: &[u64]) -> Result<Vec<u8>> {
    let sealed: Vec<u8> = parse(bytemuck::cast_slice(words))?;
    Ok(unseal(sender, &sealed)?)
}

impl Bridge {
    fn swap(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::Line(line) => line.swap(bytes).map_err(as_class(Class::ProcAborted)),
            Self::Messages(meeting, other) => {
                unwrap(*other, &block_on(meeting.swap(&wrap(bytes)?))?)
            }
        }
    }
}

struct Side<'a> {
    group: &'a Group,
    leader: i32,
    meeting: Meeting,
    /// Only the leader has one, or the reason why it has none.
    bridge: Option<Result<Bridge>>,
}

impl Side<'_> {
    /// Returns the parts of this group and of the other, by rank.
    fn round<T: Serialize + DeserializeOwned>(&mut self, part: Result<T>) -> Result<[Vec<T>; 2]> {
        let parcel = match self.bridge {
            Some(_) => None,
            None => Some((self.leader as u32, wrap(&encode(&part))?)),
        };
        let parcels = block_on(self.meeting.deliver(parcel.as_slice()));
        let (root, leader) = (self.leader as usize, self.group.peer(self.leader)?);
        let Some(bridge) = &mut self.bridge else {
            parcels?;
            let news = block_on(self.meeting.broadcast(root, Vec::new()))?;
            return decode(&unwrap(leader, &news)?);
        };
        let senders = self.group.members().filter(|&member| member != leader);
        let own: Result<Vec<T>> = parcels.and_then(|parcels| {
            let mut parts: Vec<Result<T>> = (senders.zip(&parcels))
                .map(|(sender, parcel)| decode(&unwrap(sender, parcel)?))
                .collect();
            parts.insert(root, part);
            parts.into_iter().collect()
        });
        let bridge = bridge.as_mut().map_err(|error| error.clone());
        let theirs = bridge.and_then(|bridge| decode(&bridge.swap(&encode(&own))?));
        let news = own.and_then(|own| Ok([own, theirs?]));
        // A death that fails this also fails the next step, in which the other leader hears of it.
        let _told = block_on(self.meeting.broadcast(root, wrap(&encode(&news))?));
        news
    }
}

/// Makes every member of `group` a peer of every member of the group across the leader's `bridge`.
pub fn introduce(
    group: &Group,
    leader: i32,
    occasion: u64,
    bridge: Option<Result<Bridge>>,
) -> Result<Acquaintance> {
    let mut side = Side {
        group,
        leader,
        meeting: Meeting::new(group, occasion)?,
        bridge,
    };
    let host = job()?.host;
    let [own, theirs] = side.round(Ok((host, occasion)))?;
    let one_host = own.iter().chain(&theirs).all(|part| part.0 == host);
    let occasion = label(&own).wrapping_add(label(&theirs));

    let [_, passports] = side.round(business_card(!one_host).map_err(Error::from))?;
    let mut hold = ProcRefs::default();
    let admitted = passports.iter().map(|passport| Ok(hold.admit(passport)?));
    let admitted: Result<Vec<Peer>> = admitted.collect();

    // Frames from a process that is not admitted yet would be dropped.
    side.round(admitted.as_ref().map(drop).map_err(Error::clone))?;
    hold.greet();
    Ok(Acquaintance {
        remote: group.derive(admitted?),
        occasion,
        _hold: hold,
    })
}
