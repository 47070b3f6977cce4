//! Rewrites an MPI command line, with its colons and single-dash words, into ones that clap reads.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command};

use super::PROGRAM_HEADING;

/// Returns the options of the whole job, and for each program its own options and its command.
pub fn split(command: &Command, words: &[OsString]) -> (Vec<OsString>, Vec<Vec<OsString>>) {
    let (mut shared, mut segments) = (Vec::new(), Vec::new());
    let mut rest = words;
    loop {
        let mut segment = Vec::new();
        while let Some((word, after)) = rest.split_first().filter(|(word, _)| is_option(word)) {
            rest = after;
            if word == "--" {
                break;
            }
            let (spelling, option, wanted) = identify(command, word);
            let is_own = option.is_some_and(|o| o.get_help_heading() == Some(PROGRAM_HEADING));
            let list = if is_own { &mut segment } else { &mut shared };
            list.push(spelling);
            let takes_variable =
                option.is_some_and(|o| o.get_id() == "genv" || o.get_id() == "env");
            let assignment = rest.first().filter(|_| takes_variable);
            if let Some((name, value)) = assignment.and_then(|word| super::values::assignment(word))
            {
                list.extend([name, value]);
                rest = &rest[1..];
            } else {
                let values;
                (values, rest) = rest.split_at(wanted.min(rest.len()));
                list.extend_from_slice(values);
            }
        }
        let colon = rest.iter().position(|word| word == ":");
        let program = &rest[..colon.unwrap_or(rest.len())];
        if !words.is_empty() {
            segment.push("--".into());
        }
        segment.extend_from_slice(program);
        segments.push(segment);
        match colon {
            Some(colon) => rest = &rest[colon + 1..],
            None => return (shared, segments),
        }
    }
}

fn is_option(word: &OsStr) -> bool {
    word.len() > 1 && word.as_bytes().starts_with(b"-")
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
