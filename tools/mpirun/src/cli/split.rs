//! Rewrites an MPI command line, with its colons and single-dash words, into ones that clap reads.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command};

use super::manuals::{self, Treatment};
use super::options::PROGRAM_HEADING;
use super::values;

/// What stands between two colons.
#[derive(Default)]
pub struct Segment {
    /// Options of the whole job.
    pub shared: Vec<OsString>,
    /// Options of this program.
    pub own: Vec<OsString>,
    pub command: Vec<OsString>,
}

/// `-x NAME=VALUE` holds for its own program whatever the others say. In a file, where each program
/// has a line, it holds for that one alone.
pub fn split(command: &Command, words: &[OsString], is_file: bool) -> Result<Vec<Segment>, String> {
    let mut rest: VecDeque<OsString> = words.iter().cloned().collect();
    let mut segments = Vec::new();
    loop {
        let mut segment = Segment::default();
        let mut exported = Vec::new();
        while rest.front().is_some_and(|word| is_option(word)) {
            let mut word = rest.pop_front().unwrap_or_default();
            if word == "--" {
                break;
            }
            if translate(&word, &mut rest)? {
                continue;
            }
            let assignment = rest.front().and_then(|word| values::assignment(word));
            match assignment.clone().filter(|_| word == "-x") {
                Some(_) if is_file => word = "--env".into(),
                Some((name, value)) => exported.extend(["--env".into(), name, value]),
                None => {}
            }
            let (spelling, option, wanted) = identify(command, &word);
            let is_own = option.is_some_and(|o| o.get_help_heading() == Some(PROGRAM_HEADING));
            let list = match is_own {
                true => &mut segment.own,
                false => &mut segment.shared,
            };
            list.push(spelling);
            let takes_variable =
                option.is_some_and(|o| o.get_id() == "genv" || o.get_id() == "env");
            if let Some((name, value)) = assignment.filter(|_| takes_variable) {
                list.extend([name, value]);
                rest.pop_front();
            } else {
                list.extend(rest.drain(..wanted.min(rest.len())));
            }
        }
        let colon = rest.iter().position(|word| word == ":");
        segment.command = rest.drain(..colon.unwrap_or(rest.len())).collect();
        if colon.is_some() || !segments.is_empty() {
            segment.own.splice(..0, exported);
        }
        segments.push(segment);
        if rest.pop_front().is_none() {
            return Ok(segments);
        }
    }
}

fn is_option(word: &OsStr) -> bool {
    word.len() > 1 && word.as_bytes().starts_with(b"-")
}

/// If only other launchers have the option `word`, replaces its values in `rest` by what it means.
fn translate(word: &OsStr, rest: &mut VecDeque<OsString>) -> Result<bool, String> {
    let (option, attached) = values::assignment(word).unzip();
    let option = option.as_deref().unwrap_or(word).to_string_lossy();
    let name = Some(option.trim_start_matches('-')).filter(|name| !name.is_empty());
    let (wanted, meaning) = match name.and_then(manuals::find) {
        None | Some((_, Treatment::Works)) => return Ok(false),
        Some((_, Treatment::Refused(remedy))) => {
            return Err(format!("{option} is not supported: {remedy}"));
        }
        Some((wanted, Treatment::Needless)) => (wanted, ""),
        Some((wanted, Treatment::Means(meaning))) => (wanted, meaning),
    };
    let mut given = Vec::from_iter(attached);
    given.extend(rest.drain(..wanted.saturating_sub(given.len()).min(rest.len())));
    if given.len() != wanted {
        let count = ["no value", "a value", "two values"][wanted];
        return Err(format!("{option} takes {count}"));
    }
    for template in meaning.split_whitespace().rev() {
        rest.push_front(match template.split_once("{}") {
            Some((before, after)) => {
                let value = given.pop().unwrap_or_default();
                [before.as_ref(), &*value, after.as_ref()]
                    .into_iter()
                    .collect()
            }
            None => template.into(),
        });
    }
    Ok(true)
}

/// The option's spelling for clap, its definition, and how many of the next words it takes.
fn identify<'a>(command: &'a Command, word: &OsStr) -> (OsString, Option<&'a Arg>, usize) {
    // As an alias, `--n` would be suggested for every unknown option that has an n in it.
    let word = if word == "--n" { "-n".as_ref() } else { word };
    let text = word.to_string_lossy();
    let bare = text.trim_start_matches('-');
    let name = bare.split('=').next().unwrap_or(bare);
    let single_dash = text.len() == bare.len() + 1;
    let long = command.get_arguments().find(|option| {
        let aliases = option.get_all_aliases().unwrap_or_default();
        option.get_long() == Some(name) || aliases.contains(&name)
    });
    let short = command.get_arguments().find(|option| {
        let aliases = option.get_all_short_aliases().unwrap_or_default();
        let mut letters = option.get_short().into_iter().chain(aliases);
        // Only a number may follow at once, as in -n4; anything else is a mistyped word.
        let number_follows = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit());
        single_dash && letters.any(|letter| name.strip_prefix(letter).is_some_and(number_follows))
    });
    let is_long = long.is_some() || (short.is_none() && name.len() > 1);
    let mut spelling = OsString::from(if is_long && single_dash { "-" } else { "" });
    spelling.push(word);
    let option = long.or(short);
    let value_attached = bare.len() > if is_long { name.len() } else { 1 };
    let wanted = option
        .filter(|option| option.get_action().takes_values() && !value_attached)
        .map_or(0, |o| o.get_num_args().map_or(1, |n| n.max_values()));
    (spelling, option, wanted)
}
