//! Carries out the output options: it labels lines, and writes files beside or instead of our
//! streams.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use super::interleave::{Interleaver, Label};
use crate::cli::{Directive, OutputOptions};
use crate::pattern::Pattern;
use crate::protocol::{Output, Source, Stream};

/// How lines start.
pub fn label_pattern(options: &OutputOptions) -> Pattern {
    let has = |directive| options.output.contains(&directive);
    let is_dated = has(Directive::Timestamp);
    let date = if is_dated { "[%d]" } else { "" };
    let tag = match &options.prepend_pattern {
        _ if has(Directive::DetailedTag) => "[%j,%r][%h]<%s>:",
        _ if options.tag_output || has(Directive::Tag) => "[%j,%r]<%s>:",
        _ if has(Directive::Rank) => "[%r]<%s>:",
        Some(pattern) => return pattern.clone(),
        None if options.prepend_rank => "[%r] ",
        None if date.is_empty() => "",
        None => "<%s>:",
    };
    Pattern::new("".as_ref(), &format!("{date}{tag}"))
}

pub struct Files {
    label: Label,
    started: SystemTime,
    /// Open MPI's layouts, in which each rank has files of its own.
    copies: Vec<Pattern>,
    is_shown: bool,
    /// Hydra's, by stream, in which ranks may share a file.
    redirections: [Option<Pattern>; 2],
    shared: HashMap<PathBuf, Interleaver>,
    /// The files that this job has begun.
    begun: HashSet<PathBuf>,
}

impl Files {
    pub fn new(options: &OutputOptions, label: Label) -> Self {
        let released = options.output_filename.as_deref();
        let released = released.map(|path| Directive::directory(path, true));
        let layout = |directive: &Directive| match directive {
            Directive::Files(names, is_shown) => Some((names.clone(), *is_shown)),
            _ => None,
        };
        let layouts = released.iter().chain(&options.output).filter_map(layout);
        let (copies, shown): (Vec<_>, Vec<_>) = layouts.unzip();
        Self {
            label,
            started: SystemTime::now(),
            copies,
            is_shown: !shown.contains(&false),
            redirections: [&options.outfile_pattern, &options.errfile_pattern].map(Clone::clone),
            shared: HashMap::new(),
            begun: HashSet::new(),
        }
    }

    /// Whether output for `stream` also goes to our own.
    pub fn is_shown(&self, stream: Stream) -> bool {
        self.is_shown && self.redirections[stream as usize].is_none()
    }

    /// Writes `output` to the files of `stream`.
    pub fn write(&mut self, output: &Output, stream: Stream) -> io::Result<()> {
        let source = Source {
            stream,
            ..output.source
        };
        let name = |pattern: &Pattern| pattern.expand(source, &self.label.host_names, self.started);
        let path = |pattern| PathBuf::from(OsString::from_vec(name(pattern)));
        for pattern in &self.copies {
            append(&mut self.begun, &path(pattern), &output.bytes)?;
        }
        let Some(path) = self.redirections[stream as usize].as_ref().map(path) else {
            return Ok(());
        };
        let file = self.shared.entry(path.clone());
        let file = file.or_insert_with(|| Interleaver::new(self.label.clone()));
        file.add(output, Instant::now());
        append(&mut self.begun, &path, &std::mem::take(&mut file.ready))
    }

    /// Writes the lines that wait for another rank's to end.
    pub fn flush(&mut self) -> io::Result<()> {
        self.shared.iter_mut().try_for_each(|(path, file)| {
            file.flush();
            append(&mut self.begun, path, &std::mem::take(&mut file.ready))
        })
    }
}

/// Files are not kept open, since there may be more of them than descriptors.
fn append(begun: &mut HashSet<PathBuf>, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let outcome = if begun.insert(path.to_owned()) {
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| fs::write(path, bytes))
    } else {
        let file = OpenOptions::new().append(true).open(path);
        file.and_then(|mut file| file.write_all(bytes))
    };
    outcome.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}
