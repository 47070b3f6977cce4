//! What the linker needs to make one ABI's library out of the archive that holds both.

use crate::{Abi, Table};

/// The symbols of `c/mpich.c`.
const MPICH_SYMBOLS: [&str; 8] = [
    "MPIR_Dup_fn",
    "MPI_F08_STATUSES_IGNORE",
    "MPI_F08_STATUS_IGNORE",
    "MPI_F_STATUSES_IGNORE",
    "MPI_F_STATUS_IGNORE",
    "MPI_T_PVAR_ALL_HANDLES",
    "MPI_UNWEIGHTED",
    "MPI_WEIGHTS_EMPTY",
];

/// The functions of `src/cells.rs` and `src/sections`, which the Fortran library calls.
const FORTRAN_SUPPORT: [&str; 6] = [
    "MPIR_Fortran_attribute",
    "MPIR_Is_fortran_attribute",
    "MPIR_Fortran_describe_section",
    "MPIR_Fortran_require_contiguous",
    "MPIR_Fortran_stage_section",
    "MPIR_Fortran_unstage",
];

/// The archive's name for the function that `abi` exports as `name`.
pub fn entry_point(abi: Abi, name: &str) -> String {
    format!("trunkline_{abi:?}_{name}").to_lowercase()
}

fn names(table: &Table, abi: Abi) -> impl Iterator<Item = String> {
    table
        .functions_of(abi)
        .flat_map(|function| function.variants())
        .map(|(name, _)| name)
}

/// A linker script that gives each entry point its `MPI_` and `PMPI_` names.
pub fn aliases(table: &Table, abi: Abi) -> String {
    let mut text = String::new();
    for name in names(table, abi) {
        let entry = entry_point(abi, &name);
        emit!(
            text,
            "EXTERN({entry})\n{name} = {entry};\nP{name} = {entry};"
        );
    }
    if abi == Abi::Mpich {
        emit!(text, "EXTERN({})", FORTRAN_SUPPORT.join(" "));
    }
    text
}

/// A version script that hides everything else.
pub fn visibility(table: &Table, abi: Abi) -> String {
    let mut text = String::from("{\n  global:\n");
    for name in names(table, abi) {
        emit!(text, "    {name}; P{name};");
    }
    if abi == Abi::Mpich {
        emit!(text, "    {};", MPICH_SYMBOLS.join("; "));
        emit!(text, "    {};", FORTRAN_SUPPORT.join("; "));
    }
    text + "  local: *;\n};\n"
}
