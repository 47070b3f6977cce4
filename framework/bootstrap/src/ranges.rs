//! Writes and reads sets of ranks or processors as text, such as `0-3,8`.

use std::ops::Range;

/// Replaces `ranges` with the fewest that have the same union, in ascending order.
pub fn merge<T: Copy + Ord>(ranges: &mut Vec<Range<T>>) {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}

/// Writes the union of `ranges` as compactly as possible.
pub fn format(ranges: impl IntoIterator<Item = Range<u32>>) -> String {
    let mut sorted = Vec::from_iter(ranges);
    merge(&mut sorted);
    let words = sorted.iter().map(|range| match range.len() {
        1 => range.start.to_string(),
        _ => format!("{}-{}", range.start, range.end - 1),
    });
    words.collect::<Vec<_>>().join(",")
}

/// Reads what [`format()`] wrote.
pub fn parse(text: &str) -> Option<Vec<Range<u32>>> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Some(first.parse().ok()?..last.parse::<u32>().ok()?.checked_add(1)?)
    };
    text.split_terminator(',').map(range).collect()
}

/// Puts "rank" or "ranks" before a formatted set. Other descriptions are left alone.
pub fn label(set: &str) -> String {
    if !set.starts_with(|c: char| c.is_ascii_digit()) {
        set.to_owned()
    } else if set.contains([',', '-']) {
        format!("ranks {set}")
    } else {
        format!("rank {set}")
    }
}

/// One paragraph of `--explain`: how `ranks` reach `peers`.
pub fn explanation(ranks: &str, peers: &str, text: &str) -> String {
    let heading = format!("{} to {}:", label(ranks), label(peers));
    text.lines().fold(heading, |all, line| all + "\n  " + line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_merged_and_read_back() {
        let text = format([8..9, 2..4, 0..2, 1..3, 5..5]);
        assert_eq!(text, "0-3,8");
        assert_eq!(parse(&text), Some(vec![0..4, 8..9]));
        assert_eq!(parse("4294967295"), None);
    }
}
