//! Parameter files: TOML, and Open MPI's line-based files.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Error, Setting, Source, read_text};

const MAX_SETTINGS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;
const MAX_TABLE_DEPTH: usize = 8;

/// How a parameter file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// TOML. The names of nested tables are joined with `_`, and arrays are lists.
    Toml,
    /// Lines of `name = value`, or of `--mca name value` and `-x VAR=value`; `#` begins a comment.
    Lines,
}

/// What one parameter file says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParameterFile {
    /// Its settings, in the order in which they win: the last line first.
    pub settings: Vec<Setting>,
    /// Its `-x` options: a variable, and its value unless that is to be inherited.
    pub exports: Vec<(String, Option<String>)>,
}

impl ParameterFile {
    /// Reads `path`, as TOML if its name ends in `.toml`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let is_toml = (path.extension()).is_some_and(|end| end.eq_ignore_ascii_case("toml"));
        let syntax = if is_toml { Syntax::Toml } else { Syntax::Lines };
        Self::parse(&read_text(path)?, syntax, path)
    }

    /// Parses `text`; `path` only labels sources and errors.
    pub fn parse(text: &str, syntax: Syntax, path: &Path) -> Result<Self, Error> {
        let mut parser = Parser {
            path,
            file: Self::default(),
        };
        match syntax {
            Syntax::Toml => parser.toml(text)?,
            Syntax::Lines => (1..)
                .zip(text.lines())
                .try_for_each(|(n, line)| parser.line(n, line))?,
        }
        parser.file.settings.reverse();
        Ok(parser.file)
    }
}

struct Parser<'a> {
    path: &'a Path,
    file: ParameterFile,
}

impl Parser<'_> {
    fn error(&self, line: usize, reason: impl Into<String>) -> Error {
        Error::Line {
            path: self.path.to_owned(),
            line,
            reason: reason.into(),
        }
    }

    fn set(&mut self, line: usize, name: &str, value: &str) -> Result<(), Error> {
        let is_name_char = |c: char| c.is_ascii_alphanumeric() || "_-.:".contains(c);
        let reason = if name.len() > MAX_NAME_BYTES {
            format!("the name is longer than the limit of {MAX_NAME_BYTES} bytes")
        } else if name.is_empty() || !name.chars().all(is_name_char) {
            format!("{name:?} is not a parameter name; write `name = value`")
        } else if value.contains(char::REPLACEMENT_CHARACTER) {
            format!("the value of {name} is not valid text; save the file as UTF-8")
        } else if self.file.settings.len() == MAX_SETTINGS {
            format!("the file has more than the limit of {MAX_SETTINGS} settings")
        } else {
            let source = Source::File {
                path: self.path.to_owned(),
                line,
            };
            self.file.settings.push(Setting::new(name, value, source));
            return Ok(());
        };
        Err(self.error(line, reason))
    }

    fn line(&mut self, line: usize, text: &str) -> Result<(), Error> {
        let text = text.trim();
        if text.is_empty() || text.starts_with('#') {
            return Ok(());
        }
        if text.starts_with('-') {
            return self.options(line, text);
        }
        let Some((name, value)) = text.split_once('=') else {
            let start: String = text.chars().take(60).collect();
            return Err(self.error(line, format!("expected `name = value`, found {start:?}")));
        };
        let value = unquote(value).map_err(|reason| self.error(line, reason))?;
        self.set(line, name.trim(), value)
    }

    fn options(&mut self, line: usize, text: &str) -> Result<(), Error> {
        let words = shlex::split(text).ok_or_else(|| self.error(line, UNCLOSED_QUOTE))?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let mut rest = words.as_slice();
        loop {
            rest = match rest {
                [] => return Ok(()),
                ["--mca" | "-mca", name, value, rest @ ..] => {
                    self.set(line, name, value)?;
                    rest
                }
                ["-x" | "--x", export, rest @ ..] => {
                    self.file.exports.push(match export.split_once('=') {
                        Some((variable, value)) => (variable.to_owned(), Some(value.to_owned())),
                        None => ((*export).to_owned(), None),
                    });
                    rest
                }
                [word, ..] => {
                    let reason =
                        format!("expected `--mca name value` or `-x VAR=value` at {word:?}");
                    return Err(self.error(line, reason));
                }
            };
        }
    }

    fn toml(&mut self, text: &str) -> Result<(), Error> {
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line_of = |offset: usize| 1 + line_ends.partition_point(|&end| end < offset);
        let table = DeTable::parse(text).map_err(|cause| {
            let line = line_of(cause.span().map_or(0, |span| span.start));
            // A pasted no-break space is invisible, so the parser's complaint would be a riddle.
            let content = text.lines().nth(line - 1).unwrap_or_default();
            let hint = match content.chars().find(|c| c.is_whitespace() && !c.is_ascii()) {
                Some(space) => format!("; replace {space:?} with a plain space"),
                None => String::new(),
            };
            self.error(line, format!("not valid TOML: {}{hint}", cause.message()))
        })?;
        self.table(table.get_ref(), &[], &line_of)
    }

    fn table(
        &mut self,
        table: &DeTable<'_>,
        parents: &[&str],
        line_of: &dyn Fn(usize) -> usize,
    ) -> Result<(), Error> {
        for (key, value) in table {
            let line = line_of(key.span().start);
            let keys = [parents, &[key.get_ref()]].concat();
            match value.get_ref() {
                DeValue::Table(_) if keys.len() > MAX_TABLE_DEPTH => {
                    let reason = format!("tables nest deeper than the limit of {MAX_TABLE_DEPTH}");
                    return Err(self.error(line, reason));
                }
                DeValue::Table(inner) => self.table(inner, &keys, line_of)?,
                other => {
                    let name = keys.join("_");
                    let items = match other {
                        DeValue::Array(items) => items.iter().map(scalar_text).collect(),
                        _ => scalar_text(value).map(|text| vec![text]),
                    };
                    let items: Vec<String> = items.ok_or_else(|| {
                        let expected = "a string, a number, a boolean or an array of these";
                        self.error(line, format!("{name} must be {expected}"))
                    })?;
                    self.set(line, &name, &items.join(","))?;
                }
            }
        }
        Ok(())
    }
}

const UNCLOSED_QUOTE: &str = "a quote is not closed";

/// What follows `=`, without its quotes or trailing comment.
fn unquote(text: &str) -> Result<&str, &'static str> {
    let value = text.trim_start();
    let Some(quote) = value.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let mut hashes = text.match_indices('#').map(|(at, _)| at);
        let comment = hashes.find(|&at| text[..at].ends_with(char::is_whitespace));
        return Ok(&text[..comment.unwrap_or(text.len())]);
    };
    let (inside, after) = value[1..].split_once(quote).ok_or(UNCLOSED_QUOTE)?;
    match after.trim_start().chars().next() {
        None | Some('#') => Ok(inside),
        Some(_) => Err("text follows the closing quote; put the whole value in one pair of quotes"),
    }
}

fn scalar_text(value: &Spanned<DeValue<'_>>) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Integer(number) => {
            let number = i128::from_str_radix(number.as_str(), number.radix());
            number.ok().map(|number| number.to_string())
        }
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
