//! Turns the words after `mpirun`, and an app file if they name one, into a [`CommandLine`].

use std::ffi::OsString;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{Command, Error, FromArgMatches};

use super::split::{Segment, split};
use super::{CommandLine, Options, Program, app_file, command};

/// Returns a file's text.
pub type Reader<'a> = &'a dyn Fn(&Path) -> Result<String, mca_params::Error>;

pub fn parse_with(
    command: &mut Command,
    words: &[OsString],
    read: Reader,
) -> Result<CommandLine, Error> {
    if words.is_empty() {
        // The answer is the help.
        command.try_get_matches_from_mut(["mpirun"])?;
    }
    let segments = split(command, words, false).map_err(error)?;
    let mut shared: Vec<_> = segments.iter().flat_map(|it| it.shared.clone()).collect();
    let parsed = (segments.iter()).map(|it| options(command, &[&shared, &it.own], &it.command));
    let mut parsed = parsed.collect::<Result<Vec<_>, _>>()?;
    let mut programs: Vec<_> = parsed.iter().map(|it| it.program.clone()).collect();
    let Some(path) = parsed[0].app.clone() else {
        let options = parsed.swap_remove(0);
        return Ok(CommandLine { options, programs });
    };
    if programs.len() > 1 || !programs[0].command.is_empty() {
        let path = path.display();
        return Err(error(format!(
            "programs are named both in {path} and on the command line; put them all in the file"
        )));
    }

    let text = read(&path).map_err(error)?;
    let located = |(line, reason)| error(format!("{}:{line}: {reason}", path.display()));
    let mut defaults = programs.swap_remove(0);
    for (number, words) in app_file::lines(&text).map_err(located)? {
        let at_line = |reason| located((number, reason));
        for segment in split(command, &words, true).map_err(at_line)? {
            let program = program_in_file(command, &segment).map_err(at_line)?;
            match inherit(program, &defaults) {
                program if program.command.is_empty() => defaults = program,
                program => programs.push(program),
            }
            shared.extend(segment.shared);
        }
    }
    if programs.is_empty() {
        let path = path.display();
        return Err(error(format!(
            "{path} names no program; write lines such as `-n 4 ./app`"
        )));
    }
    let options = options(command, &[&shared], &[])?;
    Ok(CommandLine { options, programs })
}

fn error(message: impl std::fmt::Display) -> Error {
    Error::raw(ErrorKind::InvalidValue, format!("{message}\n"))
}

fn options(
    command: &mut Command,
    options: &[&[OsString]],
    program: &[OsString],
) -> Result<Options, Error> {
    let (name, dashes) = (["mpirun".into()], ["--".into()]);
    let words = [&name, &*options.concat(), &dashes, program].concat();
    Options::from_arg_matches(&command.try_get_matches_from_mut(words)?)
}

/// The program has no command if the line holds only options.
fn program_in_file(command: &mut Command, segment: &Segment) -> Result<Program, String> {
    let parsed = options(command, &[&segment.shared, &segment.own], &["-".into()]);
    let mut parsed = parsed.map_err(|error| {
        let text = error.to_string();
        let text = text.split("\n\nUsage:").next().unwrap_or_default();
        text.trim_start_matches("error: ").trim_end().to_owned()
    })?;
    if parsed.app.is_some() {
        return Err("one file cannot name another; copy that one's lines here".into());
    }
    if segment.command.is_empty() && parsed.program.count.is_some() {
        return Err("-n has no program; write it on the same line, as in `-n 4 ./app`".into());
    }
    parsed.program.command = segment.command.clone();
    Ok(parsed.program)
}

/// Completes a line's options with those of the command line and of lines without a program.
fn inherit(mut program: Program, defaults: &Program) -> Program {
    let defaults = defaults.clone();
    if program.host.is_empty() && program.hostfile.is_none() {
        (program.host, program.hostfile) = (defaults.host, defaults.hostfile);
    }
    Program {
        count: program.count.or(defaults.count),
        wdir: program.wdir.or(defaults.wdir),
        path: program.path.or(defaults.path),
        env: [defaults.env, program.env].concat(),
        ..program
    }
}

/// Parses the words after `mpirun`.
pub fn parse(words: &[OsString]) -> Result<CommandLine, clap::Error> {
    parse_with(&mut command(), words, &mca_params::read_text)
}

/// Takes `bytes` as words with spaces between them, and as an app file.
#[cfg(fuzzing)]
pub fn fuzz_command_line(command: &mut clap::Command, bytes: &[u8]) {
    use super::{BindTo, Directive, MapBy, RankBy, values};
    use crate::pattern::Pattern;
    use std::os::unix::ffi::OsStrExt;
    let text = String::from_utf8_lossy(bytes);
    let words = bytes.split(|&byte| byte == b' ');
    let words = words.map(|word| std::ffi::OsStr::from_bytes(word).to_owned());
    for words in [words.collect(), vec!["--app".into(), "file".into()]] {
        if let Ok(line) = parse_with(command, &words, &|_| Ok(text.to_string())) {
            let is_runnable = |program: &Program| !program.command.is_empty();
            assert!(
                line.options.status.or(line.options.list_ranks).is_some()
                    || line.programs.iter().all(is_runnable)
            );
        }
    }
    let _ = (text.parse::<MapBy>(), text.parse::<BindTo>());
    let _ = (text.parse::<RankBy>(), text.parse::<Directive>());
    let _ = (text.parse::<Pattern>(), values::seconds(&text));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Result<CommandLine, clap::Error> {
        parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn both_dialects_and_several_programs() {
        let line = "-np 2 -mca a -1 --allow-run-as-root --oversubscribe -genv A=1 a -n 7 --help \
                    : --n 3 -ppn 2 -genv B : -env C 3 -hosts x,y -- -b";
        let CommandLine { options, programs } = parse_line(line).unwrap();
        assert_eq!(options.mca, ["a", "-1"]);
        assert_eq!(options.environment.genv, ["A", "1", "B", ":"]);
        assert_eq!(options.placement.npernode, Some(2));
        assert_eq!(programs[0].command, ["a", "-n", "7", "--help"]);
        assert_eq!((programs[0].count, programs[1].count), (Some(2), Some(3)));
        assert!(programs[0].env.is_empty());
        assert_eq!(programs[1].host, ["x,y"]);
        assert_eq!(programs[1].command, ["-b"]);
    }

    #[test]
    fn mistakes_are_named() {
        for (line, named) in [
            ("-n 0 a", "'0'"),
            ("-n 2", "PROGRAM"),
            ("a :", "PROGRAM"),
            ("-tag-outptu a", "--tag-output"),
            ("--bind-to moon a", "moon"),
            ("--timeout=-1 a", "-1"),
        ] {
            let error = parse_line(line).err().expect(line).to_string();
            assert!(error.contains(named), "{line}: {error}");
        }
    }
}
