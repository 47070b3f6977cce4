//! Writes the results as a parameter file. A file that a user wrote or edited is never replaced.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::ranking::Calibrated;
use crate::measure::Pair;

/// Lines that are valid both as TOML and in Open MPI's syntax, so that the file may have any name.
pub fn describe(place: &str, rails: &[Calibrated], demoted: &[(&Pair, u64)]) -> String {
    let mut text = format!("# Measured {}.\n", place.escape_debug());
    // Both hosts may have one name, even for different rails, and TOML allows no duplicate.
    let mut written = HashSet::new();
    let mut section = |pair: &Pair, remark: &str, figures: &[(&str, u64)]| {
        text += &format!("\n# {}: {remark}\n", pair.label().escape_debug());
        for end in &pair.ends {
            for (figure, value) in figures {
                let name = end.parameter(figure);
                if written.insert(name.clone()) {
                    text += &format!("{name} = {value}\n");
                }
            }
        }
    };
    for rail in rails {
        let mut figures = vec![
            ("exclusivity", rail.exclusivity),
            ("latency", rail.latency_us),
            ("bandwidth", rail.speed.bandwidth_mbps.ceil() as u64),
        ];
        figures.extend(rail.crossovers.settings());
        section(&rail.pair, &rail.speed.to_string(), &figures);
    }
    for &(pair, exclusivity) in demoted {
        let remark = "could not be measured, so it only stands by";
        section(pair, remark, &[("exclusivity", exclusivity)]);
    }
    text
}

/// The first line, by which a later calibration knows that nobody has edited `body`.
fn checksum_line(body: &str) -> String {
    let sum = crc32c::crc32c(body.as_bytes());
    format!("# Written by trunkline-info --calibrate (checksum {sum:08x}).")
}

/// A file that may be written.
pub struct Destination(PathBuf);

impl Destination {
    /// Fails now, rather than after the measurements, if `path` cannot be written.
    pub fn new(path: &Path) -> Result<Self> {
        // Writes through a symbolic link instead of replacing it.
        let destination = Self(path.canonicalize().or_else(|_| path::absolute(path))?);
        destination.draft()?;
        Ok(destination)
    }

    /// Readers see the old file or the new one, never a part.
    pub fn write(&self, body: &str) -> Result<()> {
        let mut draft = self.draft()?;
        write!(draft, "{}\n{body}", checksum_line(body))
            .and_then(|()| draft.as_file().sync_all())
            .and_then(|()| Ok(draft.persist(&self.0).map(drop)?))
            .with_context(|| self.complaint())
    }

    fn draft(&self) -> Result<NamedTempFile> {
        ensure!(
            self.is_replaceable(),
            "{} exists and is not an unedited calibration; move it, or name another file with --output",
            self.0.display()
        );
        tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(self.0.parent().unwrap_or(&self.0))
            .with_context(|| self.complaint())
    }

    fn is_replaceable(&self) -> bool {
        let is_ours = |text: String| {
            let parts = text.split_once('\n');
            text.is_empty() || parts.is_some_and(|(first, body)| first == checksum_line(body))
        };
        match fs::symlink_metadata(&self.0) {
            Ok(found) => found.is_file() && mca_params::read_text(&self.0).is_ok_and(is_ours),
            Err(_) => true,
        }
    }

    fn complaint(&self) -> String {
        format!("cannot write {}", self.0.display())
    }
}
