//! Splits Open MPI's `--app` files and Hydra's `-configfile` into a command line for each program.

use std::ffi::OsString;

/// The most programs in a file. Each is parsed with a command line of its own.
const MAX_PROGRAMS: usize = 1 << 16;

/// A line's number, and what belongs to that line.
type Numbered<T> = (usize, T);

/// The words of each line that has any. A final backslash continues a line.
pub fn lines(text: &str) -> Result<Vec<Numbered<Vec<OsString>>>, Numbered<String>> {
    let mut lines = Vec::new();
    let mut numbered = (1..).zip(text.lines().map(str::trim));
    while let Some((number, first)) = numbered.next() {
        if first.starts_with('#') || first.starts_with("//") {
            continue;
        }
        let mut line = first.to_owned();
        while line.ends_with('\\') {
            line.pop();
            line.push(' ');
            line.push_str(numbered.next().map_or("", |(_, more)| more));
        }
        let fail = |reason: &str| Err((number, reason.to_owned()));
        // Text pasted from a page has no-break spaces.
        let is_odd_space = |c: char| c.is_whitespace() && !c.is_ascii();
        let Some(mut words) = shlex::split(&line.replace(is_odd_space, " ")) else {
            return fail("a quote is not closed; close it, or put a backslash before it");
        };
        if (words.iter()).any(|it| it.contains(char::REPLACEMENT_CHARACTER)) {
            return fail("it is not valid text; save the file as UTF-8");
        }
        if (words.first()).is_some_and(|it| it.starts_with(['\u{2013}', '\u{2014}'])) {
            return fail("it starts with a typographic dash; write options with a plain -");
        }
        if lines.len() == MAX_PROGRAMS {
            return fail(&format!("a file has at most {MAX_PROGRAMS} programs"));
        }
        // Some scripts keep the command line's colons.
        words.pop_if(|word| word == ":");
        if !words.is_empty() {
            lines.push((number, words.into_iter().map(Into::into).collect()));
        }
    }
    Ok(lines)
}
