//! Merges the ranks' output into one file without mixing their lines.
//!
//! One rank at a time may show an unfinished line. The others' output waits for that line's end,
//! and if it has waited too long, the line is ended with a newline of ours.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::pattern::Pattern;
use crate::protocol::{Output, RankId, Source, Tail};

/// How long whole lines, prompts and progress bars wait for another rank's line to end.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a prompt or a progress bar waits for another rank's progress bar.
const TURN: Duration = Duration::from_millis(500);
/// No more bytes than this wait.
const MAX_WAITING: usize = 16 << 20;

/// How lines start.
#[derive(Clone, Default)]
pub struct Label {
    pub pattern: Pattern,
    pub host_names: Arc<[String]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Line {
    /// Breaking it would spoil it.
    Growing,
    /// It has a carriage return, so its rank draws it again after a break.
    Redrawn,
    /// Its stream has ended.
    Abandoned,
}

#[derive(Default)]
pub struct Interleaver {
    label: Label,
    /// The line that has been shown in part.
    open: Option<(RankId, Line)>,
    /// Waiting text that no more will be added to, in order.
    lines: Vec<(Source, Vec<u8>)>,
    lines_since: Option<Instant>,
    /// Waiting starts of lines, in the order of the ranks.
    tails: BTreeMap<(RankId, Source), Vec<u8>>,
    /// Those of them that somebody should see soon, longest waiting first.
    urgent: Vec<(Source, Instant)>,
    waiting_bytes: usize,
    /// What is to be written.
    pub ready: Vec<u8>,
}

impl Interleaver {
    pub fn new(label: Label) -> Self {
        Self {
            label,
            ..Self::default()
        }
    }

    pub fn add(&mut self, output: &Output, now: Instant) {
        let (source, mut bytes) = (output.source, &output.bytes[..]);
        let is_owner = self.open.is_some_and(|(owner, _)| owner == source.rank);
        if is_owner {
            // The line may have been opened by the rank's other stream.
            self.show_tail(source);
            let newline = bytes.iter().position(|&byte| byte == b'\n');
            let end;
            (end, bytes) = bytes.split_at(newline.map_or(bytes.len(), |at| at + 1));
            self.show(source, end);
            if let Some((_, line)) = self.open.as_mut().filter(|_| output.tail == Tail::Last) {
                *line = Line::Abandoned;
            }
        }
        self.enqueue(source, bytes, output.tail, now);
        self.advance(now);
    }

    fn enqueue(&mut self, source: Source, bytes: &[u8], kind: Tail, now: Instant) {
        self.waiting_bytes += bytes.len();
        let whole = match kind {
            Tail::Last => Some(bytes.len()),
            _ => (bytes.iter().rposition(|&byte| byte == b'\n')).map(|at| at + 1),
        };
        let (lines, tail) = bytes.split_at(whole.unwrap_or(0));
        if whole.is_some() {
            let mut text = self.take_tail(source);
            text.extend_from_slice(lines);
            if !text.is_empty() {
                self.lines.push((source, text));
                self.lines_since.get_or_insert(now);
            }
        }
        if !tail.is_empty() {
            self.tails
                .entry((source.rank, source))
                .or_default()
                .extend(tail);
            let is_urgent = kind == Tail::Prompt || tail.contains(&b'\r');
            if is_urgent && self.urgent.iter().all(|(other, _)| *other != source) {
                self.urgent.push((source, now));
            }
        }
    }

    fn take_tail(&mut self, source: Source) -> Vec<u8> {
        self.urgent.retain(|(other, _)| *other != source);
        self.tails
            .remove(&(source.rank, source))
            .unwrap_or_default()
    }

    /// When to call [`advance`](Self::advance), if something waits that must not wait for ever.
    pub fn deadline(&self) -> Option<Instant> {
        let (for_lines, for_tails) = match self.open? {
            (_, Line::Growing) => (PATIENCE, PATIENCE),
            (_, Line::Redrawn | Line::Abandoned) => (Duration::ZERO, TURN),
        };
        let lines = self.lines_since.map(|since| since + for_lines);
        let tails = self.urgent.first().map(|&(_, since)| since + for_tails);
        lines.into_iter().chain(tails).min()
    }

    /// Shows what need not wait any longer.
    pub fn advance(&mut self, now: Instant) {
        if self.waiting_bytes > MAX_WAITING {
            self.show_lines();
            if self.waiting_bytes > MAX_WAITING / 2 {
                self.flush();
            }
        } else if matches!(self.open, None | Some((_, Line::Abandoned)))
            || self.deadline().is_some_and(|at| at <= now)
        {
            self.show_lines();
            if let Some(source) = self.next_tail() {
                self.show_tail(source);
            }
        }
    }

    /// Shows everything that waits.
    pub fn flush(&mut self) {
        self.show_lines();
        while let Some(source) = self.next_tail() {
            self.show_tail(source);
        }
    }

    /// Adds whole lines of the launcher's own, after the ranks' lines that came before them.
    pub fn tell(&mut self, text: &str, now: Instant) {
        self.show_lines();
        self.ready.extend(self.open.take().map(|_| b'\n'));
        self.ready.extend_from_slice(text.as_bytes());
        self.advance(now);
    }

    fn show_lines(&mut self) {
        self.lines_since = None;
        for (source, text) in std::mem::take(&mut self.lines) {
            self.waiting_bytes -= text.len();
            self.show(source, &text);
            self.open = self.open.map(|(rank, _)| (rank, Line::Abandoned));
        }
    }

    fn next_tail(&self) -> Option<Source> {
        let urgent = self.urgent.first().map(|(source, _)| source);
        let lowest = self.tails.keys().next().map(|(_, source)| source);
        urgent.or(lowest).copied()
    }

    fn show_tail(&mut self, source: Source) {
        let text = self.take_tail(source);
        self.waiting_bytes -= text.len();
        self.show(source, &text);
    }

    fn show(&mut self, source: Source, bytes: &[u8]) {
        let from = source.rank;
        if self.open.take_if(|(owner, _)| *owner != from).is_some() {
            self.ready.push(b'\n');
        }
        let label = (self.label.pattern).expand(source, &self.label.host_names, SystemTime::now());
        for text in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.open.is_none() {
                self.ready.extend_from_slice(&label);
            }
            self.ready.extend_from_slice(text);
            self.open = match self.open {
                _ if text.ends_with(b"\n") => None,
                _ if text.contains(&b'\r') => Some((from, Line::Redrawn)),
                Some((_, Line::Redrawn)) => self.open,
                _ => Some((from, Line::Growing)),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Stream;

    /// Each step is a time in milliseconds, a rank and its text, which ends with `?` if it is a
    /// prompt and is empty at the stream's end. Returns what has been shown after the last.
    fn shown(steps: &[(u64, u32, &str)]) -> String {
        let (mut file, start) = (Interleaver::new(Label::default()), Instant::now());
        for &(time, rank, text) in steps {
            let output = Output {
                source: Source {
                    host: 0,
                    rank: RankId { world: 0, rank },
                    stream: Stream::Stdout,
                },
                bytes: text.into(),
                tail: match text.chars().last() {
                    None => Tail::Last,
                    Some('?') => Tail::Prompt,
                    Some(_) => Tail::Unfinished,
                },
            };
            let now = start + Duration::from_millis(time);
            file.advance(now);
            file.add(&output, now);
        }
        String::from_utf8(file.ready).unwrap()
    }

    #[test]
    fn lines_wait_for_an_open_one_but_not_for_ever() {
        let (a, b) = ((0, 0, "a"), (1, 1, "b\n"));
        assert_eq!(shown(&[a, b]), "a");
        assert_eq!(shown(&[a, b, (1900, 0, "a\na")]), "aa\nb\na");
        assert_eq!(shown(&[a, b, (2100, 0, "a\n")]), "a\nb\na\n");
        assert_eq!(shown(&[a, b, (2, 0, "")]), "a\nb\n");
    }

    #[test]
    fn only_prompts_and_progress_bars_break_into_an_open_line() {
        let (a, later) = ((0, 0, "a"), (60_000, 2, ""));
        assert_eq!(shown(&[a, (1, 1, "b"), later]), "a");
        assert_eq!(shown(&[a, (1, 1, "b"), (60_000, 0, "a\n")]), "aa\nb");
        assert_eq!(shown(&[a, (1, 1, "b?"), later]), "a\nb?");
        assert_eq!(shown(&[a, (1, 1, "\rb"), later]), "a\n\rb");
    }

    #[test]
    fn a_progress_bar_holds_no_line_back() {
        let steps = [(0, 0, "\r1"), (1, 0, "\r2"), (2, 1, "b\n"), (3, 0, "\r3")];
        assert_eq!(shown(&steps), "\r1\r2\nb\n\r3");
    }
}
