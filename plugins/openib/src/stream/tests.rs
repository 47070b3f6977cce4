//! Two streams joined by a network that loses, repeats and reorders.

use super::*;
use fastrand::Rng;

const ROOM: usize = 100;

#[derive(Default)]
struct Side {
    stream: Stream,
    inbox: Vec<(PacketHeader, Vec<u8>)>,
    pushed: Vec<Vec<u8>>,
    taken: Vec<Vec<u8>>,
}

fn run(seed: u64, is_lossy: bool) -> usize {
    let (mut random, mut spare, mut packets) = (Rng::with_seed(seed), Spare::default(), 0);
    let mut sides: [Side; 2] = Default::default();
    for Side { stream, .. } in &mut sides {
        (stream.first, stream.expected) = (u32::MAX - 50, u32::MAX - 50);
    }
    let is_done = |side: &Side| side.pushed.len() == 40 && side.stream.is_acknowledged();
    for _ in 0..200_000 {
        if sides.iter().all(is_done) {
            assert_eq!(sides[0].pushed, sides[1].taken, "seed {seed}");
            assert_eq!(sides[1].pushed, sides[0].taken, "seed {seed}");
            let needed = sides.iter().flat_map(|side| &side.pushed);
            return packets - needed.map(|it| it.len().div_ceil(ROOM)).sum::<usize>();
        }
        sides.swap(0, random.usize(..2));
        let [side, other] = &mut sides;
        match random.u8(..20) {
            0 if is_lossy => side.stream.time_out(),
            1..4 if side.pushed.len() < 40 && side.stream.takes_frame() => {
                let len = 1 + random.usize(..) % (ROOM << random.u8(..6));
                let record: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
                side.stream.push(&mut spare, kind::FRAME, &record, ROOM);
                side.pushed.push(record);
            }
            4..10 => {
                if let Some((header, body)) = side.stream.next_packet() {
                    let copies = if is_lossy {
                        [0, 1, 1, 1, 2][random.usize(..5)]
                    } else {
                        1
                    };
                    other.inbox.extend(vec![(header, body.to_vec()); copies]);
                    packets += usize::from(header.kind != kind::ACK);
                    side.stream.advance(&header);
                }
            }
            _ if !side.inbox.is_empty() => {
                let is_late = is_lossy && random.u8(..4) == 0;
                let place = if is_late {
                    random.usize(..side.inbox.len())
                } else {
                    0
                };
                let (header, body) = side.inbox.remove(place);
                side.stream.take_ack(&mut spare, &header);
                side.stream.receive(&mut spare, &header, &body, |record| {
                    let is_refused = is_lossy && record.len() <= ROOM && random.bool();
                    side.taken.extend((!is_refused).then(|| record.to_vec()));
                    !is_refused
                });
            }
            _ => {}
        }
    }
    panic!("seed {seed} did not end");
}

#[test]
fn records_arrive_once_and_in_order_whatever_the_network_does() {
    (0..100).for_each(|seed| assert!(run(seed, true) > 0));
}

#[test]
fn nothing_is_sent_twice_unless_something_is_lost() {
    (0..20).for_each(|seed| assert_eq!(run(seed, false), 0));
}
