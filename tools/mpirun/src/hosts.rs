//! Parses host lists and host files, in Open MPI's syntax and in Hydra's.

use std::net::Ipv6Addr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::cli::BindTo;
use crate::protocol::{HostSettings, MAX_RANKS, Rule};

/// The most hosts in one job.
pub const MAX_HOSTS: usize = 1 << 16;

/// The longest name of a host, in bytes.
pub const MAX_NAME: usize = 255;

/// One mention of a host. Mentions of the same host add up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What is passed to ssh: a name or an address, perhaps after `user@`.
    pub name: String,
    /// How many ranks the host takes before the next is used; `None` for one per core.
    pub slots: Option<u32>,
    /// How many ranks it takes at most.
    pub max_slots: Option<u32>,
}

/// An entry with what else its line says.
#[derive(Clone)]
pub(crate) struct Mention {
    pub entry: Entry,
    pub settings: HostSettings,
}

impl From<Entry> for Mention {
    fn from(entry: Entry) -> Self {
        let settings = HostSettings::default();
        Self { entry, settings }
    }
}

/// The host `name`, which must come without slots of its own.
pub(crate) fn with_slots(name: &str, slots: u32) -> Result<Entry> {
    let mut entry = parse_host(name)?;
    ensure!(
        entry.slots.replace(slots).is_none(),
        "{name} is not a host; leave out the slots"
    );
    Ok(entry)
}

/// Parses `a:2,b,[::1]:4`. A bare name is one slot.
pub fn parse_list(list: &str) -> Result<Vec<Entry>> {
    let words = list.split(',').map(str::trim).filter(|w| !w.is_empty());
    let entries = words.map(|word| {
        let mut entry = parse_host(word)?;
        entry.slots = entry.slots.or((!word.ends_with(":*")).then_some(1));
        Ok(entry)
    });
    within_limits(entries.collect::<Result<_>>()?)
}

/// Reads a host file.
pub fn read_file(path: &Path) -> Result<Vec<Entry>> {
    read_mentions(path).map(entries)
}

pub(crate) fn read_mentions(path: &Path) -> Result<Vec<Mention>> {
    mentions_in(path, &mca_params::read_text(path)?)
}

/// Parses `text`, which has been read from `path`.
pub(crate) fn mentions_in(path: &Path, text: &str) -> Result<Vec<Mention>> {
    parse_mentions(text).with_context(|| format!("host file {}", path.display()))
}

/// Parses lines of `host slots=N max_slots=M` or `host:N`. A bare name is one slot per core, or
/// one slot each time if it is repeated, as in the files that batch systems write.
pub fn parse_file(text: &str) -> Result<Vec<Entry>> {
    parse_mentions(text).map(entries)
}

fn entries(mentions: Vec<Mention>) -> Vec<Entry> {
    mentions.into_iter().map(|mention| mention.entry).collect()
}

fn parse_mentions(text: &str) -> Result<Vec<Mention>> {
    let mut entries = Vec::new();
    for (index, line) in text.lines().enumerate() {
        entries.extend(parse_line(line).with_context(|| format!("line {}", index + 1))?);
    }
    let mut mentions = std::collections::HashMap::<_, u32>::new();
    for Mention { entry, .. } in &entries {
        *mentions.entry(entry.name.clone()).or_default() += 1;
    }
    for Mention { entry, .. } in entries.iter_mut().filter(|it| mentions[&it.entry.name] > 1) {
        entry.slots.get_or_insert(1);
    }
    within_limits(entries)
}

fn within_limits<T>(entries: Vec<T>) -> Result<Vec<T>> {
    ensure!(!entries.is_empty(), "it names no host");
    ensure!(
        entries.len() <= MAX_RANKS as usize,
        "it has more than {MAX_RANKS} entries"
    );
    Ok(entries)
}

pub(crate) fn without_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

/// A line without its comment and quotes, in which each `=` is a word of its own.
pub(crate) fn spaced(line: &str) -> String {
    without_comment(line)
        .replace(['"', '\''], "")
        .replace('=', " = ")
}

fn parse_line(line: &str) -> Result<Option<Mention>> {
    let spaced = spaced(line);
    let words: Vec<&str> = spaced.split_whitespace().collect();
    let Some((host, words)) = words.split_first() else {
        return Ok(None);
    };
    let mut entry = parse_host(host)?;
    let mut settings = HostSettings::default();
    for setting in words.chunks(3) {
        match *setting {
            ["slots" | "cpu" | "count", "=", count] => entry.slots = Some(slot_count(count)?),
            ["max_slots" | "max-slots", "=", count] => entry.max_slots = Some(slot_count(count)?),
            ["user" | "username", "=", user] => {
                entry.name = parse_host(&format!("{user}@{}", entry.name))?.name;
            }
            ["ifhn", "=", name] => settings.interface = Some(with_slots(name, 0)?.name),
            ["binding", "=", binding] => settings.rule = Some(parse_binding(binding)?),
            _ => bail!(
                "expected slots=N, max_slots=N, user=NAME, ifhn=NAME or binding=UNIT, not {:.60?}",
                setting.concat()
            ),
        }
    }
    entry.slots = entry.slots.or(entry.max_slots);
    ensure!(
        entry.max_slots.is_none() || entry.slots <= entry.max_slots,
        "slots exceeds max_slots"
    );
    Ok(Some(Mention { entry, settings }))
}

fn parse_binding(text: &str) -> Result<Rule> {
    let invalid = |cause| anyhow!("binding={text:.60}: {cause}");
    match text.parse().map_err(invalid)? {
        BindTo::Explicit(rule) => Ok(rule),
        BindTo::Units(unit, width) => Ok(Rule::Units {
            unit,
            width: width.unwrap_or(1),
            spread: None,
            run: 1,
        }),
        BindTo::Ordered => bail!("binding={text} needs a list; write binding=user:0,1"),
    }
}

pub(crate) fn parse_host(word: &str) -> Result<Entry> {
    let (user, host) = word.split_at(word.find('@').map_or(0, |at| at + 1));
    let is_ipv6 = |text: &str| (text.split('%').take(1)).any(|it| it.parse::<Ipv6Addr>().is_ok());
    let (host, slots) = match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, "")) => (address, None),
        Some((address, rest)) => (address, Some(rest.strip_prefix(':').unwrap_or(rest))),
        None if is_ipv6(host) && !host.split('%').skip(1).any(|z| z.contains(':')) => (host, None),
        None => host
            .rsplit_once(':')
            .map_or((host, None), |(h, n)| (h, Some(n))),
    };
    let name = format!("{user}{host}");
    // Neither ssh nor srun may mistake a name for an option, nor a shell for code.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:%@".contains(c);
    ensure!(
        !host.is_empty()
            && name.len() <= MAX_NAME
            && name.chars().all(is_plain)
            && !(name.starts_with('-') || host.starts_with('-'))
            && (!host.contains(':') || is_ipv6(host)),
        "{:?} is not a host; write NAME, NAME:SLOTS or [IPV6]:SLOTS",
        format!("{word:.80}")
    );
    Ok(Entry {
        name,
        slots: slots.filter(|&n| n != "*").map(slot_count).transpose()?,
        max_slots: None,
    })
}

pub(crate) fn slot_count(text: &str) -> Result<u32> {
    let count = text.parse().ok().filter(|&count| count <= MAX_RANKS);
    count.with_context(|| format!("\"{text:.40}\" is not a number of slots from 0 to {MAX_RANKS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brief(entries: Vec<Entry>) -> String {
        let word = |e: &Entry| format!("{}/{}", e.name, e.slots.map_or(-1, i64::from));
        entries.iter().map(word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn lists() {
        let list = parse_list("a, b:2,fd00::1,[fd00::2]:3,me@fe80::1%eth0:4,c:*").unwrap();
        assert_eq!(
            brief(list),
            "a/1 b/2 fd00::1/1 fd00::2/3 me@fe80::1%eth0/4 c/-1"
        );
    }

    #[test]
    fn files_of_both_kinds() {
        let text =
            "# hosts\n\ta slots = 2 max_slots=4 # two\n\"b\":3\nc\nd\nd\n::2 slots=5 user=me";
        assert_eq!(
            brief(parse_file(text).unwrap()),
            "a/2 b/3 c/-1 d/1 d/1 me@::2/5"
        );
    }

    #[test]
    fn bad_lines_are_located() {
        for bad in [
            "b slots=x",
            "b:-1",
            "-oProxyCommand",
            "b;c",
            "b 4",
            "b:2 max_slots=1",
            "[::1",
        ] {
            let error = format!("{:#}", parse_file(&format!("a\n{bad}")).unwrap_err());
            assert!(error.starts_with("line 2: "), "{bad}: {error}");
        }
        assert!(parse_file("# nothing").is_err());
    }

    #[test]
    fn no_text_yields_a_dangerous_name() {
        let pieces = [
            "a", "-", "@", ":", "[", "]", "::1", " ", "=", "slots", "2", "é", "$", "\n",
        ];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let text: String = (0..6).filter_map(|_| random.choice(pieces)).collect();
            for entry in [parse_file(&text), parse_list(&text)]
                .into_iter()
                .flatten()
                .flatten()
            {
                assert!(
                    !entry.name.starts_with('-') && !entry.name.contains([' ', '$']),
                    "{text}"
                );
            }
        }
    }
}
