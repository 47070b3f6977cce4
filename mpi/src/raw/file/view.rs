//! A process's view of a file.

use trunkline_datatype::Datatype;

use super::representation::Representation;
use super::tiling::Tiling;
use crate::raw::error::fail;
use crate::raw::{Class, Error, Result};

/// The data that a process sees in a file, and the unit in which its offsets count.
pub struct View {
    etype: Datatype,
    filetype: Datatype,
    representation_name: String,
    pub(super) representation: Representation,
    pub(super) tiling: Tiling,
    /// The size of the elementary type in the file; never zero.
    pub(super) unit: usize,
}

impl View {
    pub(super) fn new(
        displacement: i64,
        etype: &Datatype,
        filetype: &Datatype,
        representation_name: &str,
    ) -> Result<Self> {
        let representation = Representation::named(representation_name)?;
        let tiling = Tiling {
            displacement: not_negative("displacement", displacement)?,
            tile: representation.in_file(filetype)?,
        };
        let unit = representation.in_file(etype)?.size();
        let complaint = if !etype.is_committed() || !filetype.is_committed() {
            "the types of a view must be committed; call MPI_Type_commit first".to_owned()
        } else if unit == 0 || !tiling.tile.size().is_multiple_of(unit) {
            let (whole, part) = (filetype.size(), etype.size());
            format!("a filetype of {whole} bytes is not made of etypes of {part} bytes")
        } else if !tiling.reaches(tiling.tile.size()) {
            let lower = filetype.true_lower_bound();
            let complaint = format!("the filetype's data starts at {lower}, outside the file");
            return Err(Error::new(Class::Io, complaint));
        } else {
            return Ok(Self {
                etype: etype.clone(),
                filetype: filetype.clone(),
                representation_name: representation_name.to_owned(),
                representation,
                tiling,
                unit,
            });
        };
        Err(Error::new(Class::Type, complaint))
    }

    /// Refuses types whose displacements decrease or, in a file that is written, overlap.
    pub(super) fn check_order(&self, is_writable: bool) -> Result<()> {
        for (name, datatype) in [("etype", &self.etype), ("filetype", &self.filetype)] {
            if datatype.is_ascending() {
                continue;
            }
            let runs = datatype.layout().runs(0, datatype.size());
            for (before, next) in runs.clone().zip(runs.skip(1)) {
                let (start, end) = (before.offset, before.offset + before.len as isize);
                let rule = match next.offset {
                    at if at < start => {
                        "its displacements must not decrease; sort them, and reorder the data in memory instead"
                    }
                    at if at < end && is_writable => {
                        "its data may overlap only in a file that is open for reading only"
                    }
                    _ => continue,
                };
                let at = next.offset;
                let complaint = format!(
                    "the {name} has byte {at} after bytes {start} to {}, but {rule}",
                    end - 1
                );
                return Err(Error::new(Class::Io, complaint));
            }
        }
        Ok(())
    }

    /// The offset in bytes at which the view starts.
    pub fn displacement(&self) -> i64 {
        self.tiling.displacement as i64
    }

    /// The elementary type, in which offsets count.
    pub fn etype(&self) -> &Datatype {
        &self.etype
    }

    /// The type whose copies tile the file.
    pub fn filetype(&self) -> &Datatype {
        &self.filetype
    }

    /// The name of the data representation.
    pub fn representation_name(&self) -> &str {
        &self.representation_name
    }

    /// The extent that `datatype` has in the file.
    pub fn extent_of(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.representation.in_file(datatype)?.extent())
    }

    /// The place in the file, in bytes, of the view's `offset`.
    pub fn byte_offset(&self, offset: i64) -> Result<i64> {
        Ok(self.tiling.locate(self.position_of(offset)?) as i64)
    }

    /// The place of `offset` in the view's stream of bytes.
    pub(super) fn position_of(&self, offset: i64) -> Result<usize> {
        Ok((not_negative("offset", offset)? as usize).saturating_mul(self.unit))
    }

    /// The first offset at or after a place in the stream.
    pub(super) fn offset_of(&self, position: usize) -> i64 {
        position.div_ceil(self.unit) as i64
    }

    /// Refuses an access of `len` bytes at `position` that no file could hold.
    pub(super) fn check(&self, position: usize, len: usize) -> Result<()> {
        if len == 0 || self.tiling.reaches(position.saturating_add(len)) {
            return Ok(());
        }
        let message = format!(
            "{len} bytes at offset {} lie outside the view; check the offset, and that the filetype has data",
            self.offset_of(position)
        );
        Err(Error::new(Class::Arg, message))
    }
}

pub(super) fn not_negative(what: &str, value: i64) -> Result<u64> {
    match u64::try_from(value) {
        Ok(value) => Ok(value),
        Err(_) => fail!(Arg, "the {what} is {value}, but must not be negative"),
    }
}
