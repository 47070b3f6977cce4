//! Explains a job that is stuck. From the ranks' snapshots in a [`JobState`], a [`StallHistory`]
//! proves a deadlock, and [`describe`] says in words what each rank waits for.

mod abridge;
mod cycle;
mod locations;
mod mismatch;
mod processes;
mod proof;
mod state;
mod words;

pub use abridge::abridge;
pub use processes::list;
pub use proof::{Diagnosis, StallHistory};
pub use state::{JobState, RankState};

/// Indented lines: what each group of ranks is doing, then what is wrong among them.
pub fn describe(state: &JobState) -> String {
    let findings = mismatch::find(state).into_iter().chain(cycle::find(state));
    let lines = words::groups(state).into_iter().chain(findings);
    lines.map(|line| format!("  {line}\n")).collect()
}

/// Takes `bytes` as the snapshots of some ranks, one after the other, and judges them.
#[cfg(any(test, fuzzing))]
pub fn fuzz_snapshots(mut bytes: &[u8]) -> String {
    let mut state = JobState::default();
    state.worlds.insert(0, 0);
    for rank in 0..3 {
        let Ok((snapshot, rest)) = postcard::take_from_bytes(bytes) else {
            break;
        };
        bytes = rest;
        let packed = state.pack(snapshot);
        (state.ranks).insert(crate::protocol::RankId { world: 0, rank }, packed);
    }
    let mut history = StallHistory::default();
    history.extend(&state);
    history.diagnosis(&state);
    describe(&state)
}

#[cfg(test)]
mod tests {
    use trunkline_bootstrap::snapshot::{
        Cause, Collective, Communicator, Entry, Kind, Snapshot, Wait,
    };

    use super::*;

    #[test]
    fn a_collective_of_all_possible_processes_is_described() {
        let collective = Collective {
            communicator: Communicator {
                identity: 0,
                name: "all".into(),
                size: 2,
            },
            members: vec![0..1, 1..u64::MAX],
            entry: Entry {
                kind: Kind::Barrier,
                blocking: true,
                number: 1,
                root: None,
            },
        };
        let mut waiting = Snapshot::default();
        waiting.waits.push(Wait {
            call: None,
            seconds: 1.0,
            cause: Cause::Collective(collective),
        });
        let words = fuzz_snapshots(&[waiting.encode(), Snapshot::default().encode()].concat());
        assert!(
            words.ends_with("communicator \"all\": ranks 0-1\n"),
            "{words}"
        );
    }
}
