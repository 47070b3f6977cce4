//! The constants, from `table/constants.txt`.

use anyhow::{Context, Result, bail};

use crate::Abi;

/// Constants of one type and purpose.
pub struct Section {
    /// Their C type.
    pub c_type: String,
    /// What they are.
    pub title: String,
    /// The constants.
    pub constants: Vec<Constant>,
}

/// A named value.
pub struct Constant {
    /// Its C name.
    pub name: String,
    values: [Option<i64>; Abi::LIBRARIES.len()],
    /// The object whose address it is in Open MPI's C ABI, if it is a handle.
    pub object: Option<String>,
    /// Whether Open MPI's `mpi.h` defines it.
    pub is_open_mpis: bool,
}

impl Constant {
    /// Its value, unless `abi` lacks it or makes it the address of a symbol. For a handle of Open
    /// MPI's this is Fortran's number.
    pub fn value(&self, abi: Abi) -> Option<i64> {
        self.values[abi.library() as usize]
    }
}

pub(crate) fn load() -> Result<Vec<Section>> {
    let mut sections = Vec::new();
    for row in crate::rows::rows(include_str!("../../table/constants.txt")) {
        add_row(&mut sections, &row).with_context(|| format!("constants.txt: {row}"))?;
    }
    Ok(sections)
}

fn add_row(sections: &mut Vec<Section>, row: &str) -> Result<()> {
    if let Some(heading) = row.strip_prefix('[') {
        let (c_type, title) = heading
            .split_once("] ")
            .context("expected `[type] title`")?;
        sections.push(Section {
            c_type: c_type.to_owned(),
            title: title.to_owned(),
            constants: Vec::new(),
        });
        return Ok(());
    }
    let [name, mpich, standard, open_mpi] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("expected a name and three values");
    };
    let cell = open_mpi.trim_matches(['(', ')']);
    let (object, number) = cell.split_once('=').unzip();
    let section = sections.last_mut().context("no heading precedes it")?;
    section.constants.push(Constant {
        name: name.to_owned(),
        values: [
            parse_value(mpich)?,
            parse_value(standard)?,
            parse_value(number.unwrap_or(cell))?,
        ],
        object: object.map(str::to_owned),
        is_open_mpis: cell == open_mpi && cell != "-",
    });
    Ok(())
}

fn parse_value(text: &str) -> Result<Option<i64>> {
    Ok(match (text, text.strip_prefix("0x")) {
        ("-" | "extern", _) => None,
        (_, Some(digits)) => Some(i64::from_str_radix(digits, 16)?),
        (_, None) => Some(text.parse()?),
    })
}
