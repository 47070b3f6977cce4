use super::*;
use crate::frame::pair;

/// Plays random posts, arrivals, probes and withdrawals against two plain lists.
#[test]
fn matches_like_a_linear_search() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut matcher = Matcher::default();
        matcher.grow(1);
        let mut receives: Vec<(Pattern, u32)> = Vec::new();
        let mut messages: Vec<(u32, u64, u32)> = Vec::new();
        let tags = random.i32(1..40);
        for id in 0..2000 {
            // Long runs of one kind make the queues deep.
            let mostly_posts = id / 150 % 2 == 0;
            let (context, source, tag) = (random.u32(0..2), random.i32(0..3), random.i32(0..tags));
            if random.u8(0..20) == 0 && !receives.is_empty() {
                let (pattern, id) = receives.remove(random.usize(..receives.len()));
                matcher.withdraw_receive(pattern, id);
            } else if random.u8(0..20) == 0 && !messages.is_empty() {
                let (context, _, id) = messages.remove(random.usize(..messages.len()));
                matcher.withdraw_message(context, id);
            } else if (random.u8(0..10) > 0) == mostly_posts {
                let mut or_any = |value| if random.u8(0..5) == 0 { -1 } else { value };
                let (source, tag) = (or_any(source), or_any(tag));
                let pattern = Pattern::new(context, source, tag);
                let place = messages.iter().position(|&(theirs, key, _)| {
                    theirs == context
                        && [-1, (key >> 32) as i32].contains(&source)
                        && [-1, key as i32].contains(&tag)
                });
                let expected = place.map(|place| messages.remove(place).2);
                if random.bool() {
                    assert_eq!(matcher.peek_message(pattern), expected, "seed {seed}");
                }
                assert_eq!(matcher.take_message(pattern), expected, "seed {seed}");
                if expected.is_none() {
                    matcher.post_receive(pattern, id);
                    receives.push((pattern, id));
                }
            } else {
                let key = pair(source as u32, tag as u32);
                let place = receives.iter().position(|(pattern, _)| {
                    pattern.context == context
                        && [-1, source].contains(&((pattern.key >> 32) as i32))
                        && [-1, tag].contains(&(pattern.key as i32))
                });
                let expected = place.map(|place| receives.remove(place).1);
                assert_eq!(matcher.take_receive(context, key), expected, "seed {seed}");
                if expected.is_none() {
                    matcher.keep_message(context, key, id);
                    messages.push((context, key, id));
                }
            }
        }
    }
}
